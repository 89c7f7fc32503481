//! Copies of a C library's structures and constants, with what a test has to check against its headers.

/// Also defines `struct_claims`, for [`assert_in_c`](crate::assert_in_c). A `prefix` is only ever pointed to, so it
/// may end early, and a `suffix` begins late. Fields that begin with `_` are not checked.
#[macro_export]
macro_rules! structs {
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[derive(Clone, Copy)] #[repr(C)] pub struct $name { $(pub $field: $type),* })*
        // SAFETY: they hold only numbers, raw pointers and optional function pointers.
        $(unsafe impl $crate::Zeroable for $name {})*

        #[cfg(test)]
        fn struct_claims() -> Vec<String> {
            [$($crate::layout_claims(
                stringify!($extent),
                stringify!($name),
                size_of::<$name>(),
                &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
            )),*].concat()
        }
    };
}

/// Also defines `constant_claims`.
#[macro_export]
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        fn constant_claims() -> Vec<String> {
            vec![$($(format!("{} == {}", stringify!($name), $name as i64),)*)*]
        }
    };
}

pub fn layout_claims(
    extent: &str,
    name: &str,
    size: usize,
    fields: &[(&str, usize)],
) -> Vec<String> {
    let offset_of =
        |field: &str| format!("offsetof(struct {name}, {})", field.trim_start_matches("r#"));
    let start = if extent == "suffix" { offset_of(fields[0].0) } else { "0".into() };
    let relation = if extent == "prefix" { ">=" } else { "==" };
    let checked = fields.iter().filter(|(field, _)| !field.starts_with('_'));
    let offsets =
        checked.map(|(field, offset)| format!("{} == {start} + {offset}", offset_of(field)));
    offsets.chain([format!("sizeof(struct {name}) {relation} {start} + {size}")]).collect()
}

/// # Safety
/// Zeros must be a valid value.
pub unsafe trait Zeroable {}

/// One of those structures, to be filled in.
pub fn zeroed<T: Zeroable>() -> T {
    // SAFETY: see `Zeroable`.
    unsafe { std::mem::zeroed() }
}
