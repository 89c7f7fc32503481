//! What an object's file says of an address in it.

use addr2line::Loader;
use object::{Object, ObjectSymbol, ReadCache};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs::File;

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

/// By address, with its size. In a stripped file most addresses have none.
type Functions = BTreeMap<u64, (u64, String)>;

/// Innermost first, inlined calls among them. There is at least one.
pub fn lines(object: &str, address: u64) -> Vec<Line> {
    static FILES: Mutex<BTreeMap<String, Option<Loader>>> = Mutex::new(BTreeMap::new());
    let mut files = FILES.lock();
    let debug_information = files.entry(object.into()).or_insert_with(|| Loader::new(object).ok());
    let mut frames = debug_information.as_ref().and_then(|it| it.find_frames(address).ok());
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
    let (function, place) = match function(object, address) {
        Some((function, offset)) => {
            let place = format!("{function}+{offset:#x} ({name})");
            (function, place)
        }
        None => (String::new(), format!("{name}+{address:#x}")),
    };
    vec![Line { function, file: String::new(), object: object.into(), place }]
}

/// Its name and the offset in it, from the symbols alone.
pub fn function(object: &str, address: u64) -> Option<(String, u64)> {
    static FILES: Mutex<BTreeMap<String, Option<Functions>>> = Mutex::new(BTreeMap::new());
    let mut files = FILES.lock();
    let functions = files.entry(object.into()).or_insert_with(|| read_functions(object));
    let (start, (size, symbol)) = functions.as_ref()?.range(..=address).next_back()?;
    let offset = Some(address - start).filter(|it| it < size)?;
    Some((addr2line::demangle_auto(symbol.into(), None).into(), offset))
}

fn read_functions(path: &str) -> Option<Functions> {
    let file = ReadCache::new(File::open(path).ok()?);
    let file = object::File::parse(&file).ok()?;
    let functions = file
        .symbols()
        .chain(file.dynamic_symbols())
        .filter(|it| it.is_definition() && it.size() > 0);
    Some(
        functions
            .filter_map(|it| Some((it.address(), (it.size(), it.name().ok()?.into()))))
            .collect(),
    )
}
