//! The user's settings, which reach this crate as text.

use crate::{Error, Result};
use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::str::FromStr;

pub struct Setting {
    pub name: &'static CStr,
    pub default: &'static CStr,
    pub help: &'static CStr,
}

/// Defines a [`Setting`] for each name, default and help text, and `SETTINGS` as their list.
#[macro_export]
macro_rules! settings {
    ($($static:ident: $name:literal = $default:literal, $help:literal;)*) => {
        $(static $static: $crate::api::Setting =
            $crate::api::Setting { name: $name, default: $default, help: $help };)*
        pub static SETTINGS: &[&$crate::api::Setting] = &[$(&$static),*];
    };
}

/// Gives the value of each setting.
#[derive(Clone, Copy)]
pub struct Values(pub fn(&Setting) -> String);

impl Values {
    /// `valid` says in the error what `parse` accepts.
    pub fn parse<T>(
        self,
        setting: &Setting,
        valid: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let (name, value) = (setting.name.to_string_lossy().into(), self.0(setting));
        parse(value.trim()).ok_or_else(|| Error::Setting { name, value, valid: valid.into() })
    }

    /// The same for a setting that may be empty.
    pub fn optional<T: FromStr>(self, setting: &Setting, valid: &str) -> Result<Option<T>> {
        let parse =
            |text: &str| if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) };
        self.parse(setting, valid, parse)
    }

    pub fn number<T: TryFrom<i128> + PartialOrd>(
        self,
        setting: &Setting,
        range: RangeInclusive<T>,
        valid: &str,
    ) -> Result<T> {
        self.parse(setting, valid, |text| {
            T::try_from(whole_number(text)?).ok().filter(|it| range.contains(it))
        })
    }

    pub fn flag(self, setting: &Setting) -> Result<bool> {
        self.parse(setting, "0 or 1, false or true, or no or yes", truth)
    }

    /// From 0, for errors only, to 2. It takes Open MPI's levels, by number or by name.
    pub fn verbosity(self, setting: &Setting) -> Result<u8> {
        let (quiet, loud) =
            (["none", "error"], ["component", "warn", "info", "trace", "debug", "max"]);
        self.parse(setting, "0 (quiet), or 1 or more", |text| match whole_number(text) {
            Some(level) => Some(level.clamp(0, 2) as u8),
            None => either(text, &quiet, &loud)
                .map(|it| 2 * u8::from(it))
                .or_else(|| truth(text).map(u8::from)),
        })
    }

    /// The value beside the keyword that the user gave, in any letter case.
    pub fn choice<T: Copy>(self, setting: &Setting, choices: &[(&str, T)]) -> Result<T> {
        let keywords = Vec::from_iter(choices.iter().map(|(keyword, _)| *keyword));
        let valid = match keywords.split_last() {
            Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
            _ => keywords.concat(),
        };
        self.parse(setting, &valid, |text| {
            choices.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(text)).map(|it| it.1)
        })
    }
}

/// With Open MPI's prefix `0x` and its suffixes `k`, `m` and `g`.
fn whole_number(text: &str) -> Option<i128> {
    let text = text.to_ascii_lowercase();
    let (digits, shift) = [('k', 10), ('m', 20), ('g', 30)]
        .into_iter()
        .find_map(|(suffix, shift)| Some((text.strip_suffix(suffix)?, shift)))
        .unwrap_or((&text, 0));
    let number = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?.into(),
        None => digits.parse::<i128>().ok()?,
    };
    number.checked_mul(1 << shift)
}

/// What Open MPI's `mca_base_var_enum_bool` takes, in any letter case.
fn truth(text: &str) -> Option<bool> {
    let (off, on) =
        (["", "false", "f", "no", "n", "disabled"], ["true", "t", "yes", "y", "enabled"]);
    either(text, &off, &on).or_else(|| Some(text.parse::<i64>().ok()? != 0))
}

fn either(text: &str, off: &[&str], on: &[&str]) -> Option<bool> {
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    (is_among(off) || is_among(on)).then(|| is_among(on))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULTS: Values = Values(|setting| setting.default.to_string_lossy().into());

    fn set_to(default: &'static CStr) -> Setting {
        Setting { name: c"test", default, help: c"" }
    }

    #[test]
    fn switches_take_open_mpis_words_and_any_number() {
        let flag = |text| DEFAULTS.flag(&set_to(text)).ok();
        for text in [c"1", c"2", c"-1", c"true", c"T", c" Yes ", c"y", c"ENABLED"] {
            assert_eq!(flag(text), Some(true), "{text:?}");
        }
        for text in [c"0", c"00", c"", c"False", c"f", c"NO", c"n", c"disabled"] {
            assert_eq!(flag(text), Some(false), "{text:?}");
        }
        assert_eq!([c"maybe", c"1x", c"1k", c"yess"].map(flag), [None; 4]);
    }

    #[test]
    fn numbers_take_open_mpis_prefix_and_suffixes() {
        let number = |text| DEFAULTS.number(&set_to(text), -9..=1_i64 << 30, "small").ok();
        let good = [c"-9", c"010", c"0X1f", c"2k", c"0x2M", c"1g"];
        assert_eq!(good.map(number), [-9, 10, 31, 2048, 2 << 20, 1 << 30].map(Some));
        let huge = c"170141183460469231731687303715884105727k";
        assert_eq!([c"", c"k", c"1x", c"1kk", c"0x-1", c"-10", c"2g", huge].map(number), [None; 8]);
    }

    #[test]
    fn verbosity_takes_open_mpis_levels() {
        let verbosity = |text| DEFAULTS.verbosity(&set_to(text)).ok();
        assert_eq!([c"0", c"-1", c"none", c"Error", c"no"].map(verbosity), [Some(0); 5]);
        assert_eq!(
            [c"1", c"100", c"warn", c"MAX", c"true"].map(verbosity),
            [1, 2, 2, 2, 1].map(Some)
        );
        assert_eq!(verbosity(c"loud"), None);
    }

    #[test]
    fn a_choice_ignores_case_and_names_its_keywords() {
        let choice = |text| DEFAULTS.choice(&set_to(text), &[("one", 1), ("two", 2), ("six", 6)]);
        assert_eq!(choice(c"TWo").unwrap(), 2);
        let error = choice(c"Ten").unwrap_err().to_string();
        assert_eq!(error, "osc_ferry_test is \"Ten\"; it must be one, two or six");
    }
}
