//! The functions of the sanitizer's runtime that it does not export, from the symbols in its file.

use super::Runtime;
use ferry_cabi::loader::Code;
use object::{Object, ObjectSymbol, ReadCache};
use rustc_hash::FxHashMap;
use std::ffi::c_void;
use std::fs::File;
use std::ptr::NonNull;

/// Each with its address and its size.
pub struct Symbols(FxHashMap<String, (usize, usize)>);

impl Symbols {
    pub fn read(runtime: &Runtime) -> Option<Self> {
        // SAFETY: the runtime is never unloaded.
        let Code { path, bias, .. } = unsafe { Code::at(runtime.__tsan_acquire as usize) }?;
        let path = if path.as_os_str().is_empty() { "/proc/self/exe".as_ref() } else { path };
        let file = ReadCache::new(File::open(path).ok()?);
        let file = object::File::parse(&file).ok()?;
        let symbols = file.symbols().chain(file.dynamic_symbols()).filter_map(|symbol| {
            let name =
                symbol.name().ok().filter(|it| it.contains("__tsan") && symbol.is_definition())?;
            Some((name.into(), (bias + symbol.address() as usize, symbol.size() as usize)))
        });
        Some(Self(symbols.collect()))
    }

    pub fn find(&self, name: &str) -> Option<NonNull<c_void>> {
        NonNull::new(self.0.get(name)?.0 as *mut c_void)
    }

    /// Has a function of a few instructions jump to another, on x86-64.
    ///
    /// # Safety
    /// The two must have the same signature, and no thread be in the first.
    pub unsafe fn overwrite(&self, name: &str, replacement: usize) -> Option<()> {
        let &(function, size) = self.0.get(name)?;
        /// Compilers pad functions to this, with instructions that begin so.
        const ALIGNMENT: usize = 16;
        const PADDING: [u8; 4] = [0x0f, 0x66, 0x90, 0xcc];
        // `mov rax, replacement; jmp rax`
        let jump = [&[0x48, 0xb8][..], &replacement.to_le_bytes(), &[0xff, 0xe0]].concat();
        let (code, page) = (function as *mut u8, function & !0xfff);
        // SAFETY: the jump ends within the function's padding. A longer function is the program's own.
        unsafe {
            (function % ALIGNMENT == 0 && size < jump.len() && PADDING.contains(&*code.add(size)))
                .then_some(())?;
            let protect =
                |access| libc::mprotect(page as _, 1, libc::PROT_READ | libc::PROT_EXEC | access);
            (protect(libc::PROT_WRITE) == 0).then_some(())?;
            jump.iter().enumerate().for_each(|(at, &byte)| code.add(at).write_volatile(byte));
            protect(0);
        }
        Some(())
    }
}
