//! Stands between the program and a library, by redirecting the program's imports.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Of any function that takes at most so many integers and pointers. A caller that passes fewer leaves the
/// rest to its registers and its own frame, and an `int` fills only the lower half of its word.
#[derive(Clone, Copy)]
pub struct Arguments(pub [usize; 13]);

/// A C++ program's error handler may throw through it.
#[rustfmt::skip]
pub type Function = unsafe extern "C-unwind" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> usize;

/// For one function, and its variant with a suffix.
pub struct Hook<Kind> {
    pub name: &'static str,
    pub kind: Kind,
    pub stand_ins: [Function; 2],
    /// Relaxed: each is stored before any import leads to its stand-in, and stays the same.
    pub originals: [AtomicUsize; 2],
}

/// A call that a hook has taken.
pub struct Call {
    pub name: &'static str,
    pub arguments: Arguments,
    pub has_suffix: bool,
    original: usize,
}

impl Arguments {
    pub fn int(&self, index: usize) -> i32 {
        self.0[index] as i32
    }

    /// # Safety
    /// That argument must point to more than `element` values of the type.
    pub unsafe fn read<T: Copy>(&self, index: usize, element: usize) -> T {
        // SAFETY: it does.
        unsafe { *(self.0[index] as *const T).add(element) }
    }
}

impl Call {
    /// # Safety
    /// The arguments must suit the function.
    pub unsafe fn pass_on(&self) -> usize {
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = self.arguments.0;
        // SAFETY: the function ignores the arguments that it does not have.
        unsafe {
            std::mem::transmute::<usize, Function>(self.original)(
                a, b, c, d, e, f, g, h, i, j, k, l, m,
            )
        }
    }
}

impl<Kind> Hook<Kind> {
    pub fn call(&self, variant: usize, arguments: [usize; 13]) -> Call {
        let original = self.originals[variant].load(Relaxed);
        Call {
            name: self.name,
            arguments: Arguments(arguments),
            has_suffix: variant == 1,
            original,
        }
    }

    /// Returns the address that stands in for `original`.
    pub fn stand_in(&self, variant: usize, original: usize) -> usize {
        self.originals[variant].store(original, Relaxed);
        self.stand_ins[variant] as usize
    }
}

/// The hook for a name, and which variant that is.
pub fn find<Kind>(
    hooks: &[&'static Hook<Kind>],
    name: &[u8],
    suffix: &str,
) -> Option<(&'static Hook<Kind>, usize)> {
    let stem = name.strip_suffix(suffix.as_bytes());
    let hook = hooks.iter().find(|it| it.name.as_bytes() == stem.unwrap_or(name))?;
    Some((hook, usize::from(stem.is_some())))
}

/// Defines a list of hooks. Each passes its call and its kind to the handler.
#[macro_export]
macro_rules! hooks {
    ($list:ident, $handler:ident, $type:ty; $($($name:ident)+ => $kind:expr;)*) => {
        static $list: &[&$crate::interpose::Hook<$type>] = &[$($({
            static HOOK: $crate::interpose::Hook<$type> = $crate::interpose::Hook {
                name: stringify!($name),
                kind: $kind,
                stand_ins: [stand_in::<0>, stand_in::<1>],
                originals: [const { std::sync::atomic::AtomicUsize::new(0) }; 2],
            };
            unsafe extern "C-unwind" fn stand_in<const VARIANT: usize>(
                a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize,
                h: usize, i: usize, j: usize, k: usize, l: usize, m: usize,
            ) -> usize {
                let call = HOOK.call(VARIANT, [a, b, c, d, e, f, g, h, i, j, k, l, m]);
                // SAFETY: the program has called the function of that name.
                unsafe { $handler(call, HOOK.kind) }
            }
            &HOOK
        },)+)*];
    };
}
