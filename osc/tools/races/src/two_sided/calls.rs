//! MPI's calls that order ranks, and where each has its arguments.

use super::collectives::Counts::{self, Each, One, Own};
use super::communicators::{self, Communicator};
use super::messages::{self, Envelope, Match, Receipt};
use super::requests::{self, Request, Which};
use super::{collectives, own_part};
use crate::{polling, tsan, windows};
use ferry_cabi::hooks;
use ferry_cabi::interpose::{Arguments, Call};
use ferry_ffi::two_sided::{CommHandle, ERR_TRUNCATE, Flow, Status, is_placeholder};
use ferry_osc::tool::MpiHooks;
use std::sync::Arc;

/// Numbers are the indices of arguments.
#[derive(Clone, Copy)]
pub enum Kind {
    Send {
        form: Form,
        is_synchronous: bool,
    },
    Receive(Form),
    /// With the two ranks. Each is followed by its tag.
    Exchange {
        form: Form,
        to: usize,
        from: usize,
    },
    Probe {
        has_flag: bool,
        takes_message: bool,
    },
    /// It gives a request that orders nothing.
    LocalRequest(usize),
    Start,
    StartAll,
    FreeRequest,
    /// With whether it has a flag.
    Wait(Which, bool),
    /// With the communicator, which follows any root and is followed by any request.
    Collective(Form, Pattern, Counts, usize),
    NewWindow(usize),
    /// With the new one. All the first argument's ranks take part.
    NewCommunicator(usize),
    /// Not all of them do, or other ranks too.
    NewGroup(usize),
    NewDuplicate(usize),
    FreeCommunicator,
    /// It may order ranks in any way.
    Unfollowed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Blocking,
    Immediate,
    Persistent,
}

#[derive(Clone, Copy)]
pub enum Pattern {
    AllToAll,
    FromRoot,
    ToRoot,
    ToHigherRanks,
    ToNeighbors,
}

use Form::{Blocking, Immediate, Persistent};
use Kind::*;
use Pattern::*;

hooks! { HOOKS, handle, Kind;
    MPI_Send MPI_Bsend MPI_Rsend => Send { form: Blocking, is_synchronous: false };
    MPI_Isend MPI_Ibsend MPI_Irsend => Send { form: Immediate, is_synchronous: false };
    MPI_Send_init MPI_Bsend_init MPI_Rsend_init => Send { form: Persistent, is_synchronous: false };
    MPI_Ssend => Send { form: Blocking, is_synchronous: true };
    MPI_Issend => Send { form: Immediate, is_synchronous: true };
    MPI_Ssend_init => Send { form: Persistent, is_synchronous: true };
    MPI_Recv => Receive(Blocking);
    MPI_Irecv => Receive(Immediate);
    MPI_Recv_init => Receive(Persistent);
    MPI_Sendrecv => Exchange { form: Blocking, to: 3, from: 8 };
    MPI_Sendrecv_replace => Exchange { form: Blocking, to: 3, from: 5 };
    MPI_Isendrecv => Exchange { form: Immediate, to: 3, from: 8 };
    MPI_Isendrecv_replace => Exchange { form: Immediate, to: 3, from: 5 };
    MPI_Probe => Probe { has_flag: false, takes_message: false };
    MPI_Iprobe => Probe { has_flag: true, takes_message: false };
    MPI_Mprobe => Probe { has_flag: false, takes_message: true };
    MPI_Improbe => Probe { has_flag: true, takes_message: true };

    MPI_Imrecv => LocalRequest(4);
    MPI_Rput MPI_Rget => LocalRequest(8);
    MPI_Raccumulate => LocalRequest(9);
    MPI_Rget_accumulate => LocalRequest(12);
    MPI_Start => Start;
    MPI_Startall => StartAll;
    MPI_Request_free => FreeRequest;
    MPI_Request_get_status => Wait(Which::Given, true);
    MPI_Wait => Wait(Which::One, false);
    MPI_Test => Wait(Which::One, true);
    MPI_Waitall => Wait(Which::All, false);
    MPI_Testall MPI_Request_get_status_all => Wait(Which::All, true);
    MPI_Waitany => Wait(Which::Any, false);
    MPI_Testany MPI_Request_get_status_any => Wait(Which::Any, true);
    MPI_Waitsome MPI_Testsome MPI_Request_get_status_some => Wait(Which::Some, false);

    MPI_Barrier => Collective(Blocking, AllToAll, Counts::None, 0);
    MPI_Ibarrier => Collective(Immediate, AllToAll, Counts::None, 0);
    MPI_Allreduce MPI_Reduce_scatter_block => Collective(Blocking, AllToAll, One(2), 5);
    MPI_Iallreduce MPI_Ireduce_scatter_block => Collective(Immediate, AllToAll, One(2), 5);
    MPI_Reduce_scatter => Collective(Blocking, AllToAll, Own(2), 5);
    MPI_Ireduce_scatter => Collective(Immediate, AllToAll, Own(2), 5);
    MPI_Allgather MPI_Alltoall => Collective(Blocking, AllToAll, One(4), 6);
    MPI_Iallgather MPI_Ialltoall => Collective(Immediate, AllToAll, One(4), 6);
    MPI_Allgatherv => Collective(Blocking, AllToAll, Each(4), 7);
    MPI_Iallgatherv => Collective(Immediate, AllToAll, Each(4), 7);
    MPI_Alltoallv MPI_Alltoallw => Collective(Blocking, AllToAll, Each(5), 8);
    MPI_Ialltoallv MPI_Ialltoallw => Collective(Immediate, AllToAll, Each(5), 8);
    MPI_Bcast => Collective(Blocking, FromRoot, One(1), 4);
    MPI_Ibcast => Collective(Immediate, FromRoot, One(1), 4);
    MPI_Scatter => Collective(Blocking, FromRoot, One(4), 7);
    MPI_Iscatter => Collective(Immediate, FromRoot, One(4), 7);
    MPI_Scatterv => Collective(Blocking, FromRoot, One(5), 8);
    MPI_Iscatterv => Collective(Immediate, FromRoot, One(5), 8);
    MPI_Reduce => Collective(Blocking, ToRoot, One(2), 6);
    MPI_Ireduce => Collective(Immediate, ToRoot, One(2), 6);
    MPI_Gather => Collective(Blocking, ToRoot, One(4), 7);
    MPI_Igather => Collective(Immediate, ToRoot, One(4), 7);
    MPI_Gatherv => Collective(Blocking, ToRoot, Each(4), 8);
    MPI_Igatherv => Collective(Immediate, ToRoot, Each(4), 8);
    MPI_Scan MPI_Exscan => Collective(Blocking, ToHigherRanks, One(2), 5);
    MPI_Iscan MPI_Iexscan => Collective(Immediate, ToHigherRanks, One(2), 5);
    MPI_Neighbor_allgather MPI_Neighbor_alltoall => Collective(Blocking, ToNeighbors, One(4), 6);
    MPI_Ineighbor_allgather MPI_Ineighbor_alltoall => Collective(Immediate, ToNeighbors, One(4), 6);
    MPI_Neighbor_allgatherv => Collective(Blocking, ToNeighbors, Each(4), 7);
    MPI_Ineighbor_allgatherv => Collective(Immediate, ToNeighbors, Each(4), 7);
    MPI_Neighbor_alltoallv MPI_Neighbor_alltoallw => Collective(Blocking, ToNeighbors, Each(5), 8);
    MPI_Ineighbor_alltoallv MPI_Ineighbor_alltoallw => Collective(Immediate, ToNeighbors, Each(5), 8);

    MPI_Win_create_dynamic => NewWindow(1);
    MPI_Win_allocate MPI_Win_allocate_shared => NewWindow(3);
    MPI_Win_create => NewWindow(4);
    MPI_Comm_dup => NewCommunicator(1);
    MPI_Comm_dup_with_info MPI_Comm_create MPI_Cart_sub MPI_Intercomm_merge => NewCommunicator(2);
    MPI_Comm_split => NewCommunicator(3);
    MPI_Comm_split_type => NewCommunicator(4);
    MPI_Cart_create MPI_Graph_create => NewCommunicator(5);
    MPI_Dist_graph_create => NewCommunicator(8);
    MPI_Dist_graph_create_adjacent => NewCommunicator(9);
    MPI_Comm_create_group => NewGroup(3);
    MPI_Intercomm_create => NewGroup(5);
    MPI_Comm_idup => NewDuplicate(1);
    MPI_Comm_idup_with_info => NewDuplicate(2);
    MPI_Comm_free MPI_Comm_disconnect => FreeCommunicator;

    MPI_Comm_accept MPI_Comm_connect MPI_Comm_join MPI_Comm_spawn MPI_Comm_spawn_multiple
    MPI_Comm_create_from_group MPI_Intercomm_create_from_groups MPI_Parrived MPI_Buffer_detach
    MPI_File_open MPI_File_close MPI_File_sync MPI_File_set_size MPI_File_set_view MPI_File_preallocate
    MPI_File_set_atomicity MPI_File_seek_shared MPI_File_read_shared MPI_File_write_shared
    MPI_File_read_all MPI_File_read_all_end MPI_File_read_at_all MPI_File_read_at_all_end
    MPI_File_write_all MPI_File_write_all_end MPI_File_write_at_all MPI_File_write_at_all_end
    MPI_File_read_ordered MPI_File_read_ordered_end MPI_File_write_ordered MPI_File_write_ordered_end
        => Unfollowed;
}

pub static ALL: MpiHooks<Kind> = MpiHooks::new(HOOKS);

/// # Safety
/// Here and in all that follows, it must be the program's call, of that kind.
unsafe fn handle(call: Call, kind: Kind) -> usize {
    let (given, _in_call) = (call.arguments, tsan::history::enter_call(ferry_stacks::callers));
    // SAFETY: each arm reads only what a call of its kind has, and outputs only after a success.
    unsafe {
        match kind {
            Send { form, is_synchronous } => send(call, form, is_synchronous),
            Receive(Blocking) => receive(call, envelope(given, 3, 5), 6),
            Receive(form) => then(call, || {
                let Some(envelope) = envelope(given, 3, 5) else { return };
                let is_posted = form == Immediate && envelope.rank != ferry_ffi::PROC_NULL;
                let number = is_posted.then(|| envelope.post());
                requests::add(given.read(6, 0), Request::Receive(envelope, number));
            }),
            Exchange { form, to, from } => {
                own_part(|mpi| {
                    envelope(given, to, from + 2).map(|it| it.send(mpi, call.name, false))
                });
                match form {
                    Blocking => receive(call, envelope(given, from, from + 2), from + 3),
                    // Its status need not say who has sent.
                    _ => then(call, || messages::lose_track(None)),
                }
            }
            Probe { has_flag, takes_message } => probe(call, has_flag, takes_message),
            LocalRequest(at) => then(call, || requests::add(given.read(at, 0), Request::Local)),
            Start | StartAll => {
                let (count, list) = if let Start = kind { (1, 0) } else { (given.int(0), 1) };
                let handles = (0..count).take_while(|_| given.0[list] != 0);
                let handles = handles.map(|it| given.read(list, it as usize));
                own_part(|mpi| handles.for_each(|it| requests::start(mpi, call.name, it)));
                call.pass_on()
            }
            FreeRequest => {
                own_part(|_| (given.0[0] != 0).then(|| requests::forget(given.read(0, 0))));
                call.pass_on()
            }
            Wait(which, has_flag) => requests::wait(call, which, has_flag),
            Collective(form, pattern, counts, at) => collective(call, form, pattern, counts, at),
            NewWindow(at) => {
                let members = find(given.0[at]).map(|it| it.members.clone());
                let create = || collective(call, Blocking, AllToAll, Counts::None, at);
                windows::while_creating(members, create)
            }
            NewCommunicator(at) | NewGroup(at) => {
                let parent = find(given.0[0]).filter(|_| matches!(kind, NewCommunicator(_)));
                let code = match parent {
                    Some(_) => collective(call, Blocking, AllToAll, Counts::None, 0),
                    None => unfollowed(call),
                };
                let new = (code as i32 == 0).then(|| CommHandle::new(given.read(at, 0))).flatten();
                own_part(|_| new.map(|it| communicators::add(it, parent.as_deref())));
                code
            }
            NewDuplicate(at) => then(call, || {
                let both = find(given.0[0]).zip(CommHandle::new(given.read(at, 0)));
                if let Some((parent, new)) = both {
                    parent.add_copy(new);
                }
            }),
            FreeCommunicator => {
                let known = (given.0[0] != 0).then(|| find(given.read(0, 0))).flatten();
                own_part(|_| known.as_deref().map(forget_communicator));
                if call.name == "MPI_Comm_free" { call.pass_on() } else { unfollowed(call) }
            }
            Unfollowed => unfollowed(call),
        }
    }
}

fn find(handle: usize) -> Option<Arc<Communicator>> {
    own_part(|_| communicators::find(handle))
}

/// The tag follows the rank.
fn envelope(given: Arguments, rank: usize, communicator: usize) -> Option<Envelope> {
    let communicator = find(given.0[communicator])?;
    Some(Envelope { communicator, rank: given.int(rank), tag: given.int(rank + 1) })
}

fn forget_communicator(communicator: &Communicator) {
    // SAFETY: they are only compared.
    if !unsafe { CommHandle::predefined() }.contains(&communicator.handle) {
        collectives::finish_unawaited(Some(communicator));
        communicators::remove(communicator);
    }
}

/// Passes the call on, and does `work` if it succeeds.
unsafe fn then(call: Call, work: impl FnOnce()) -> usize {
    // SAFETY: it is the program's call.
    let code = unsafe { call.pass_on() };
    own_part(|_| (code as i32 == 0).then(work));
    code
}

unsafe fn unfollowed(call: Call) -> usize {
    // SAFETY: it is the program's call.
    let code = unsafe { call.pass_on() };
    own_part(|mpi| windows::learn(mpi, None));
    code
}

unsafe fn send(call: Call, form: Form, is_synchronous: bool) -> usize {
    let (given, envelope) = (call.arguments, envelope(call.arguments, 3, 5));
    let receipt = match &envelope {
        Some(envelope) if form != Persistent && given.int(1) >= 0 => {
            own_part(|mpi| envelope.send(mpi, call.name, is_synchronous))
        }
        _ => (is_synchronous && form != Persistent).then_some(Receipt::Missing),
    };
    // SAFETY: it is the program's call.
    let code = unsafe { call.pass_on() };
    own_part(|mpi| match (form, envelope, receipt) {
        _ if code as i32 != 0 => {}
        (Blocking, _, Some(receipt)) => receipt.hear(mpi),
        (Blocking, _, None) => {}
        (_, envelope, _) => {
            let request = match envelope {
                Some(envelope) => Request::Send { envelope, is_synchronous, receipt },
                // It stays unlisted, and so has order assumed.
                None if is_synchronous => return,
                None => Request::Local,
            };
            // SAFETY: the call has succeeded, and so has given its request.
            requests::add(unsafe { given.read(6, 0) }, request);
        }
    });
    code
}

/// Passes on a call, and gives it a status if the program ignores that.
unsafe fn with_status(mut call: Call, at: usize) -> (usize, Option<Status>) {
    let mut own = Status::default();
    if call.arguments.0[at] == 0 {
        call.arguments.0[at] = (&raw mut own).addr();
    }
    // SAFETY: it is the program's call, which fills the status if it succeeds.
    unsafe {
        let code = call.pass_on();
        (code, (code as i32 == 0).then(|| call.arguments.read(at, 0)))
    }
}

unsafe fn receive(call: Call, envelope: Option<Envelope>, status: usize) -> usize {
    // SAFETY: it is the program's call.
    let (code, status) = unsafe { with_status(call, status) };
    own_part(|mpi| match envelope.zip(status) {
        Some((envelope, status)) => envelope.hear(mpi, Match::Received(None), &status),
        None => {
            if status.is_none() {
                messages::lose_track(None);
            }
            windows::learn(mpi, None)
        }
    });
    code
}

unsafe fn probe(call: Call, has_flag: bool, takes_message: bool) -> usize {
    let (given, at) = (call.arguments, 3 + usize::from(has_flag) + usize::from(takes_message));
    // SAFETY: it is the program's call.
    let (code, status) = unsafe { with_status(call, at) };
    // SAFETY: a call that succeeds has set its flag.
    let status = status.filter(|_| !has_flag || unsafe { given.read::<i32>(3, 0) } != 0);
    polling::note_probe(status.is_some());
    if let Some(status) = status {
        own_part(|mpi| match envelope(given, 0, 2) {
            Some(envelope) if takes_message => envelope.hear(mpi, Match::Reserved, &status),
            Some(envelope) => envelope.hear(mpi, Match::Probed, &status),
            None => windows::learn(mpi, None),
        });
    }
    code
}

unsafe fn collective(call: Call, form: Form, pattern: Pattern, counts: Counts, at: usize) -> usize {
    let given = call.arguments;
    // SAFETY: it is the program's call.
    let Some(communicator) = find(given.0[at]) else { return unsafe { unfollowed(call) } };
    let flow = match pattern {
        AllToAll => Flow::AllToAll,
        FromRoot => Flow::FromRoot(given.int(at - 1)),
        ToRoot => Flow::ToRoot(given.int(at - 1)),
        ToHigherRanks => Flow::ToHigherRanks,
        ToNeighbors => Flow::ToNeighbors,
    };
    own_part(|mpi| collectives::enter(mpi, call.name, &communicator, flow));
    // SAFETY: likewise.
    let code = unsafe { call.pass_on() };
    // After any other error the rank has not taken part, or no rank's call has succeeded.
    if [0, ERR_TRUNCATE].contains(&(code as i32)) {
        own_part(|mpi| {
            // SAFETY: the table gives the call's flow and counts.
            let clocks =
                unsafe { collectives::start(&call, &communicator, flow, counts, form == Blocking) };
            // SAFETY: the call has succeeded, and so has given its request.
            match (form != Blocking).then(|| unsafe { given.read(at + 1, 0) }) {
                None => collectives::finish(mpi, clocks),
                Some(it) if is_placeholder(it) => collectives::leave(&communicator, clocks),
                Some(handle) => requests::add(handle, Request::Collective(clocks)),
            }
        });
    }
    code
}
