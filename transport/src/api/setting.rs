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

    pub fn number<T: FromStr + PartialOrd>(
        self,
        setting: &Setting,
        range: RangeInclusive<T>,
        valid: &str,
    ) -> Result<T> {
        self.parse(setting, valid, |text| text.parse().ok().filter(|it| range.contains(it)))
    }

    pub fn flag(self, setting: &Setting) -> Result<bool> {
        Ok(self.number(setting, 0..=1, "0 or 1")? == 1)
    }
}
