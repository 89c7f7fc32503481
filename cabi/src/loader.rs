//! The executable and the shared libraries of this process, and the functions that each imports.

use libc::{Elf64_Rela, Elf64_Sym, dl_phdr_info};
use rustix::param::page_size;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Tags of the dynamic section.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// The relocations `GLOB_DAT` and `JUMP_SLOT`, which fill the global offset table.
const SLOT_KINDS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

/// It stays loaded during a visit.
pub struct Object<'a>(&'a dl_phdr_info);

/// A function that an object calls in another.
pub struct ImportedSymbol<'a> {
    pub name: &'a [u8],
    /// The word through which it calls. `None` if other objects call through that too, as they do
    /// for a function whose address an executable at a fixed place takes.
    slot: Option<usize>,
}

impl ImportedSymbol<'_> {
    pub fn can_be_redirected(&self) -> bool {
        self.slot.is_some()
    }
}

/// What the loader knows of an address.
pub struct Code<'a> {
    /// Of its object. Empty for the executable.
    pub path: &'a Path,
    /// What the loader has added to the addresses in that file.
    pub bias: usize,
    /// Empty unless the object exports it.
    pub function: &'a CStr,
}

impl Code<'_> {
    /// It allocates nothing.
    ///
    /// # Safety
    /// The object must stay loaded while the result lives.
    pub unsafe fn at(address: usize) -> Option<Self> {
        const RTLD_DL_LINKMAP: c_int = 2;
        /// The start of glibc's `struct link_map`.
        #[repr(C)]
        struct LinkMap {
            bias: usize,
            path: *const c_char,
        }
        // SAFETY: the outputs are writable. The loader's map and strings live as long as the object.
        unsafe {
            let (mut info, mut map) = (std::mem::zeroed(), std::ptr::null_mut());
            if libc::dladdr1(address as _, &mut info, &mut map, RTLD_DL_LINKMAP) == 0 {
                return None;
            }
            let text = |at: *const c_char| if at.is_null() { c"" } else { CStr::from_ptr(at) };
            let LinkMap { bias, path } = *map.cast::<LinkMap>().as_ref()?;
            let path = OsStr::from_bytes(text(path).to_bytes()).as_ref();
            Some(Self { path, bias, function: text(info.dli_sname) })
        }
    }
}

/// Whether the name of the file begins like that.
pub fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|it| it.as_bytes().starts_with(name.as_bytes()))
}

/// The executable comes first, and the newest library last.
pub fn each_object<F: FnMut(Object) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(Object) -> ControlFlow<()>>(
        object: *mut dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a loaded object, and the closure from below.
        unsafe { (*visit.cast::<F>())(Object(&*object)) }.is_break().into()
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

/// Of the libraries whose files' names begin like that.
pub fn paths_of(name: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    each_object(|object| {
        paths.extend(object.is_named(name).then(|| object.path().into()));
        Continue(())
    });
    paths
}

/// Remembers how far a search of the objects has come. Relaxed: the loader's lock orders the visits.
#[derive(Default)]
pub struct Search(AtomicU64);

impl Search {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn has_begun(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    /// Visits the objects that earlier calls have not, and perhaps some that they have. The loader has
    /// finished relocating them.
    pub fn go_on(&self, mut visit: impl FnMut(&Object)) {
        loop {
            let (mut before, mut left) = ((0, 0), 0);
            each_object(|object| {
                (before, left) = (object.changes(), left + 1);
                if before.0 == self.0.load(Relaxed) { Break(()) } else { Continue(()) }
            });
            let new @ 1.. = before.0.saturating_sub(self.0.load(Relaxed)) else { return };
            // It waits for the lock of a `dlopen` that another thread is in.
            // SAFETY: zeros are a valid `Dl_info`, and the call writes only that.
            unsafe { libc::dladdr(std::ptr::null(), &mut std::mem::zeroed()) };
            each_object(|object| {
                if object.changes() != before {
                    return Break(());
                }
                if left <= new {
                    visit(&object);
                }
                left -= 1;
                if left == 0 {
                    self.0.store(before.0, Relaxed);
                }
                Continue(())
            });
        }
    }
}

impl Object<'_> {
    /// Empty for the executable.
    pub fn path(&self) -> &Path {
        // SAFETY: every object has a terminated name.
        OsStr::from_bytes(unsafe { CStr::from_ptr(self.0.dlpi_name) }.to_bytes()).as_ref()
    }

    pub fn is_named(&self, name: &str) -> bool {
        is_named(self.path(), name)
    }

    /// How many objects the process has ever loaded, and unloaded.
    pub fn changes(&self) -> (u64, u64) {
        (self.0.dlpi_adds, self.0.dlpi_subs)
    }

    pub fn is_ferry(&self) -> bool {
        self.segments(libc::PT_LOAD).any(|it| it.contains(&(paths_of as *const ()).addr()))
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        // SAFETY: the object has that many program headers.
        let headers = unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |it| it.p_type == kind).map(|it| {
            let start = (self.0.dlpi_addr + it.p_vaddr) as usize;
            start..start + it.p_memsz as usize
        })
    }

    fn dynamic_entry(&self, tag: usize) -> Option<usize> {
        let section = self.segments(libc::PT_DYNAMIC).next()?;
        // SAFETY: the section is mapped, and is a list of tags with their values.
        let entries: &[[usize; 2]] =
            unsafe { slice::from_raw_parts(section.start as _, section.len() / 16) };
        entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1])
    }

    /// The loader leaves the entries of a read-only section as offsets.
    fn table(&self, tag: usize) -> Option<usize> {
        let base = self.0.dlpi_addr as usize;
        self.dynamic_entry(tag).map(|at| if at < base { base + at } else { at })
    }

    pub fn imports(&self) -> impl Iterator<Item = ImportedSymbol<'_>> {
        let relocations = |(table, size)| {
            let (start, bytes) = (self.table(table)?, self.dynamic_entry(size)?);
            // SAFETY: the dynamic section says so.
            Some(unsafe { slice::from_raw_parts(start as *const Elf64_Rela, bytes / 24) })
        };
        let all = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].map(relocations);
        let tables = self.table(DT_SYMTAB).zip(self.table(DT_STRTAB));
        all.into_iter().flatten().flatten().filter_map(move |relocation| {
            let ((symbols, names), index @ 1..) = (tables?, relocation.r_info >> 32) else {
                return None;
            };
            // SAFETY: a relocation names a symbol of its object, and that a terminated string.
            let (symbol, name) = unsafe {
                let symbol = &*(symbols as *const Elf64_Sym).add(index as usize);
                (symbol, CStr::from_ptr((names + symbol.st_name as usize) as _))
            };
            let has_slot = SLOT_KINDS.contains(&(relocation.r_info as u32)) && symbol.st_value == 0;
            let slot = has_slot.then_some((self.0.dlpi_addr + relocation.r_offset) as usize);
            (symbol.st_shndx == 0).then_some(ImportedSymbol { name: name.to_bytes(), slot })
        })
    }

    /// Has the object call `function` in the place of one of its imports, if the kernel allows it.
    ///
    /// # Safety
    /// The object must be relocated. The function must do what the import does, and stay loaded.
    pub unsafe fn redirect(&self, import: &ImportedSymbol, function: usize) {
        let Some(slot) = import.slot else { return };
        let page_of = |address: usize| address / page_size() * page_size();
        let is_read_only = self
            .segments(libc::PT_GNU_RELRO)
            .any(|it| (page_of(it.start)..page_of(it.end)).contains(&slot));
        // SAFETY: the slot is an aligned word, which others read in one load. Its page ends up as the
        // loader has left it.
        unsafe {
            let protect =
                |access| !is_read_only || libc::mprotect(page_of(slot) as _, 1, access) == 0;
            if protect(libc::PROT_READ | libc::PROT_WRITE) {
                // Relaxed: either function will do for a call that races with this.
                AtomicUsize::from_ptr(slot as _).store(function, Relaxed);
                protect(libc::PROT_READ);
            }
        }
    }
}
