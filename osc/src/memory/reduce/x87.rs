//! x86-64's `long double`, for which Rust has no type.

use super::number::Number;
use std::arch::asm;
use std::cmp::Ordering;

/// Ten bytes, and padding that may hold anything.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LongDouble([u64; 2]);

/// Loads `a` and then `b`, and runs instructions that leave the x87 stack empty.
macro_rules! x87 {
    ($a:ident, $b:ident, $($code:literal),*; $($operands:tt)*) => {
        // SAFETY: it accesses only the two values, and declares the whole x87 stack as clobbered.
        unsafe {
            asm!(
                "fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", $($code,)*
                a = in(reg) &raw mut $a, b = in(reg) &raw const $b, $($operands)*
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            )
        }
    };
}

macro_rules! arithmetic {
    ($name:ident, $instruction:literal) => {
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            let mut result = self;
            x87!(result, other, $instruction, "fstp tbyte ptr [{a}]";);
            result
        }
    };
}

impl Number for LongDouble {
    arithmetic!(add, "faddp st(1), st");
    arithmetic!(multiply, "fmulp st(1), st");
}

impl std::ops::Sub for LongDouble {
    type Output = Self;

    arithmetic!(sub, "fsubp st(1), st");
}

impl PartialOrd for LongDouble {
    #[inline(always)]
    fn partial_cmp(&self, &other: &Self) -> Option<Ordering> {
        let (mut own, is_less, is_equal, is_unordered): (_, u8, u8, u8);
        own = *self;
        x87!(own, other, "fucomip st, st(1)", "fstp st(0)", "seta {l}", "sete {e}", "setp {u}";
            l = out(reg_byte) is_less, e = out(reg_byte) is_equal, u = out(reg_byte) is_unordered,);
        (is_unordered == 0).then(|| (1 - is_equal).cmp(&(2 * is_less)))
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustc_apfloat::{Float, ieee::X87DoubleExtended as Soft};

    #[test]
    fn it_agrees_with_arithmetic_in_software() {
        let texts = ["0", "-0", "1", "-3.7", "0.1", "1e4000", "1e-4940", "inf", "nan"];
        let values = texts.map(|text| text.parse::<Soft>().unwrap());
        let hard =
            |it: Soft| LongDouble([it.to_bits() as u64, (it.to_bits() >> 64) as u64 | 0xbad << 32]);
        for (a, b) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
            let (x, y) = (hard(a), hard(b));
            assert_eq!(x.partial_cmp(&y), a.partial_cmp(&b), "{a} and {b}");
            for (got, want) in [(x.add(y), a + b), (x - y, a - b), (x.multiply(y), a * b)] {
                let is_right = if want.value.is_nan() {
                    got.partial_cmp(&got).is_none()
                } else {
                    got.0 == hard(want.value).0
                };
                assert!(is_right, "{a} and {b}");
            }
        }
    }
}
