//! Hands a window to one of Open MPI's own components.

use super::{Arguments, RawComponent};
use crate::error::checked;
use crate::library::abi::{BaseComponent, ComponentListItem, Handle, Object};
use crate::library::ompi;
use crate::library::symbols::{self, ClassSymbol};
use crate::{Created, Creation, HintState, InsideMpi, Result, Win, error};
use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::LazyLock;

ferry_cabi::symbols! {
    InfoSymbols {
        opal_info_dup(Handle, *mut Handle) -> c_int;
    }
    data {
        opal_info_t_class: ClassSymbol,
        opal_list_t_class: ClassSymbol,
    }
}

static INFO: LazyLock<Result<InfoSymbols, &str>> =
    LazyLock::new(|| InfoSymbols::resolve(symbols::find));

/// An osc component that Open MPI has initialised, as a candidate for one window.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    component: &'a RawComponent,
    creation: &'a Creation<'a>,
}

/// Those that the `osc` parameter allows, without the one named `own`. osc/monitoring is left out too:
/// it serves no window, but chooses again among the rest.
fn others<'a>(own: &str) -> impl Iterator<Item = &'a RawComponent> {
    // SAFETY: the framework is a static, whose list changes only while MPI starts and ends.
    let list = unsafe { &(*ompi().symbols.ompi_osc_base_framework).components };
    let mut next = list.sentinel.next;
    (0..list.length).filter_map(move |_| {
        // SAFETY: the list has that many items, each with an osc component that stays until MPI finalizes.
        let component: &RawComponent = unsafe {
            let entry = &*next.cast::<ComponentListItem>();
            next = entry.item.next;
            &*entry.component.cast()
        };
        (![own, "monitoring"].contains(&name_of(&component.base))).then_some(component)
    })
}

pub fn is_only_component(own: &str) -> bool {
    others(own).next().is_none()
}

pub fn candidates<'a>(creation: &'a Creation, own: &str) -> impl Iterator<Item = Candidate<'a>> {
    others(own).map(move |component| Candidate { component, creation })
}

fn name_of(component: &BaseComponent) -> &str {
    CStr::from_bytes_until_nul(&component.name).unwrap_or_default().to_str().unwrap_or_default()
}

/// The kind of GPU whose memory Open MPI tells from the host's, such as "cuda". 4.1 has no such
/// framework.
pub fn accelerator(_: InsideMpi<'_>) -> Option<&str> {
    static SELECTED: LazyLock<Option<&BaseComponent>> = LazyLock::new(|| {
        let symbol = symbols::find("opal_accelerator_base_selected_component")?;
        // SAFETY: the symbol is a static that begins with a component, written while MPI starts.
        Some(unsafe { symbol.cast().as_ref() })
    });
    SELECTED.map(name_of)
}

impl<'a> Candidate<'a> {
    pub fn name(self) -> &'a str {
        name_of(&self.component.base)
    }

    /// Negative if it declines the window.
    pub fn priority(self) -> i32 {
        let Arguments { win, base, size, displacement_unit: unit, comm, flavor, .. } =
            self.creation.raw;
        // SAFETY: these are the arguments that Open MPI would pass.
        unsafe { (self.component.query)(win, base, size, unit, comm, win.info(), flavor) }
    }

    /// Collective. Its priority must not be negative on any rank.
    pub fn create(self) -> Result<Created> {
        let Arguments { win, base, size, displacement_unit: unit, comm, flavor, model } =
            self.creation.raw;
        // SAFETY: as above, and no other thread knows the window yet. A component that fails may leave the
        // address of a module that it has freed.
        unsafe {
            let code =
                (self.component.select)(win, base, size, unit, comm, win.info(), flavor, model);
            let outcome = checked("creating the window in Open MPI's own component", code);
            outcome.map(|()| Created(())).inspect_err(|_| (*win.tail()).module = ptr::null_mut())
        }
    }
}

impl Win<'_> {
    /// A state with no subscription, and with a copy of the window's info keys or with none.
    pub fn fresh_hints(self, copies_keys: bool) -> Result<HintState> {
        let calls =
            INFO.as_ref().map_err(|name| error!(Intern, "Open MPI has no symbol {name}"))?;
        let (class, mut state) = (calls.opal_info_t_class, HintState::empty());
        // SAFETY: this is `OBJ_NEW(opal_info_t)`, whose one parent with a constructor is the list. An
        // object begins with its class. An info subscriber ends with its info, which it releases.
        unsafe {
            let mut info = libc::calloc(1, class.size());
            if info.is_null() {
                return Err(error!(NoMem, "there is no memory for the window's info"));
            }
            *info.cast() = class.raw();
            (*info.cast::<Object>()).references = 1.into();
            ((*calls.opal_list_t_class.raw()).construct)(info);
            ((*class.raw()).construct)(info);
            if copies_keys {
                (calls.opal_info_dup)(self.info(), &mut info);
            }
            self.swap_hints(&mut state);
            *self.info_field() = info;
            // A copied key is hidden from `MPI_Win_get_info` until it has been read.
            self.memory_kinds();
            self.swap_hints(&mut state);
        }
        Ok(state)
    }
}
