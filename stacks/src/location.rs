//! A call's stack in terms that any process can look up, and its lines of source.

use crate::source::{self, Line};
use serde::{Deserialize, Serialize};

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

    /// The native function that has made the call. It reads no debug information.
    pub fn caller(&self) -> Option<String> {
        let Frame::Native { object, address } = self.frames.first()? else { return None };
        source::function(object, *address).map(|(name, _)| name)
    }

    /// At most so many of the user's lines, without their folders. Without debug information, the
    /// innermost call that is not in one of the system's libraries, or in a wrapper of MPI's.
    pub fn abridge(&self, most: usize) -> String {
        let lines = self.lines();
        let users =
            lines.iter().filter(|it| it.is_users()).filter_map(|it| it.place.rsplit('/').next());
        let mut places = Vec::from_iter(users);
        places.dedup();
        if places.is_empty() {
            let is_own = |it: &&Line| {
                !["/usr/lib", "/lib"].iter().any(|folder| it.object.starts_with(folder))
                    && !it.function.starts_with("MPI_")
            };
            return lines.iter().find(is_own).unwrap_or(&lines[0]).place.clone();
        }
        places[..places.len().min(most)].join(" from ")
    }

    /// Innermost first, inlined calls among them, as far as the main program. There is at least one.
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::from_iter(self.frames.iter().flat_map(Frame::lines));
        if let Some(main) = lines.iter().position(|it| ["main", "MAIN__"].contains(&&*it.function))
        {
            // gfortran makes a `main` of its own, which calls the program.
            let extension = lines[main].file.rsplit('.').next().unwrap_or_default();
            let is_made =
                main > 0 && lines[main].function == "main" && extension.starts_with(['f', 'F']);
            lines.truncate(main + usize::from(!is_made));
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
            Self::Native { object, address } => source::lines(object, *address),
            Self::Python { file, line, function } => {
                let (place, object) = (format!("{file}:{line}"), String::new());
                vec![Line { function: function.clone(), file: file.clone(), object, place }]
            }
        }
    }
}
