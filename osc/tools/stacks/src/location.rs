//! A call's stack in terms that any process can look up, and its lines of source.

use addr2line::Loader;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeLocation {
    /// Such as `MPI_Put`.
    pub call: String,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frame {
    /// The address is in the call instruction, as the object's file numbers it.
    Native {
        object: String,
        address: u64,
    },
    Python {
        file: String,
        line: u32,
        function: String,
    },
}

/// One call of a stack. What is not known is empty.
#[derive(Clone, Default)]
pub struct Line {
    pub function: String,
    pub file: String,
    pub object: String,
    /// The file and line, or else the function and offset, or else the object and address.
    pub place: String,
}

impl Line {
    pub fn is_users(&self) -> bool {
        let is_installed = self.file.starts_with("/usr/") || self.file.contains("-packages/");
        !self.file.is_empty() && !is_installed
    }
}

impl CodeLocation {
    /// With as many frames as fit that many bytes.
    pub fn encode(&self, most: usize) -> Vec<u8> {
        let encode = |frames| postcard::to_allocvec(&(&self.call, &self.frames[..frames])).ok();
        (0..=self.frames.len())
            .rev()
            .filter_map(encode)
            .find(|it| it.len() <= most)
            .unwrap_or_default()
    }

    /// Innermost first, inlined calls among them, as far as the main program. There is at least one.
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::from_iter(self.frames.iter().flat_map(Frame::lines));
        if let Some(main) = lines.iter().position(|it| ["main", "MAIN__"].contains(&&*it.function))
        {
            lines.truncate(main + 1);
        }
        if lines.is_empty() {
            lines.push(Line { place: "an unknown place".into(), ..Line::default() });
        }
        lines
    }
}

impl Frame {
    fn lines(&self) -> Vec<Line> {
        match self {
            Self::Native { object, address } => native_lines(object, *address),
            Self::Python { file, line, function } => {
                let (place, object) = (format!("{file}:{line}"), String::new());
                vec![Line { function: function.clone(), file: file.clone(), object, place }]
            }
        }
    }
}

fn native_lines(object: &str, address: u64) -> Vec<Line> {
    static OBJECTS: Mutex<BTreeMap<String, Option<Loader>>> = Mutex::new(BTreeMap::new());
    let mut objects = OBJECTS.lock();
    let loader = objects.entry(object.into()).or_insert_with(|| Loader::new(object).ok()).as_ref();
    let mut frames = loader.and_then(|it| it.find_frames(address).ok());
    let with_source = std::iter::from_fn(|| frames.as_mut()?.next().ok()?).filter_map(|frame| {
        let (file, line) = frame.location.and_then(|it| it.file.zip(it.line))?;
        let function =
            frame.function.and_then(|it| it.demangle().ok().map(String::from)).unwrap_or_default();
        Some(Line {
            function,
            file: file.into(),
            object: object.into(),
            place: format!("{file}:{line}"),
        })
    });
    let lines = Vec::from_iter(with_source);
    if !lines.is_empty() {
        return lines;
    }
    let name = object.rsplit('/').next().unwrap_or_default();
    let (function, place) = match loader.and_then(|it| it.find_symbol_info(address)) {
        Some(symbol) => {
            let function = addr2line::demangle_auto(symbol.name().into(), None).into_owned();
            let place = format!("{function}+{:#x} ({name})", address - symbol.address());
            (function, place)
        }
        None => (String::new(), format!("{name}+{address:#x}")),
    };
    vec![Line { function, file: String::new(), object: object.into(), place }]
}
