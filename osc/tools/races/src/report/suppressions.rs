//! The races that the user has accepted, from a file in ThreadSanitizer's manner.

use ferry_stacks::Line;

/// ThreadSanitizer's, so that one file serves both.
const OTHER_KINDS: [&str; 5] = ["thread", "mutex", "signal", "deadlock", "called_from_lib"];

#[derive(Default)]
pub struct Suppressions(Vec<Rule>);

struct Rule {
    pattern: String,
    is_for_top: bool,
}

impl Suppressions {
    /// None for an empty path. The error is for the user.
    pub fn read(path: &str) -> Result<Self, String> {
        if path.is_empty() {
            return Ok(Self::default());
        }
        let text = std::fs::read_to_string(path)
            .map_err(|cause| format!("cannot read {path}: {cause}"))?;
        Self::parse(&text).map_err(|(number, line)| {
            format!("line {number} of {path} is {line:?}; it must be race:PATTERN, race_top:PATTERN or a # comment")
        })
    }

    fn parse(text: &str) -> Result<Self, (usize, &str)> {
        let mut rules = Vec::new();
        for (number, line) in (1..).zip(
            text.trim_start_matches('\u{feff}').split('\n').flat_map(|it| it.trim().split('\r')),
        ) {
            // A `#` inside a name, as in `lambda#1`, begins no comment.
            let comment = line
                .match_indices('#')
                .find(|&(at, _)| at == 0 || line[..at].ends_with([' ', '\t']));
            let rule = line[..comment.map_or(line.len(), |it| it.0)].trim();
            let (kind, pattern) =
                rule.split_once(':').map_or((rule, ""), |(kind, it)| (kind.trim(), it.trim()));
            match &*kind.to_ascii_lowercase() {
                _ if rule.is_empty() => {}
                _ if pattern.is_empty() => return Err((number, line)),
                kind @ ("race" | "race_top") => {
                    rules.push(Rule { pattern: pattern.into(), is_for_top: kind != "race" })
                }
                kind if OTHER_KINDS.contains(&kind) => {}
                _ => return Err((number, line)),
            }
        }
        Ok(Self(rules))
    }

    /// Of one of a race's two stacks.
    pub fn accept(&self, stack: &[Line]) -> bool {
        self.0.iter().any(|Rule { pattern, is_for_top }| {
            let lines = stack.iter().take(if *is_for_top { 1 } else { usize::MAX });
            lines
                .flat_map(|it| [&it.function, &it.file, &it.object])
                .any(|name| !name.is_empty() && matches(pattern, name))
        })
    }
}

/// The pattern may be any part of the name, unless it begins with `^` or ends with `$`. A `*` stands for anything.
fn matches(pattern: &str, name: &str) -> bool {
    let (whole, pattern) = (format!("^{name}$"), pattern.split('*'));
    pattern.into_iter().try_fold(&*whole, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(text: &str) -> bool {
        let line = |function: &str, file: &str| Line {
            function: function.into(),
            file: file.into(),
            ..Line::default()
        };
        let stack = [
            line("table::insert<int>", "/src/table.h"),
            line("main::{lambda#1}", "/src/my app.cpp"),
        ];
        Suppressions::parse(text).unwrap().accept(&stack)
    }

    #[test]
    fn patterns_name_functions_and_files() {
        for pattern in ["insert", "^table::*<int>$", "table.h$", "my app.cpp", "lambda#1}", "*"] {
            assert!(accepts(&format!("race:{pattern}")), "{pattern}");
        }
        for rule in [
            "race:^insert",
            "race:insert$",
            "race:insert*table",
            "race:lambda#2",
            "race_top:main",
            "mutex:main",
        ] {
            assert!(!accepts(rule), "{rule}");
        }
        assert!(accepts("race_top:insert"));
    }

    #[test]
    fn a_file_reads_alike_however_it_was_saved() {
        for text in [
            "\u{feff}race:insert",
            "# known\r\n\r\n  Race : insert \r\n",
            "# old\rrace:insert\r",
            "race:insert\t# why",
        ] {
            assert!(accepts(text), "{text:?}");
        }
    }

    #[test]
    fn a_line_that_is_no_rule_is_named() {
        for line in
            ["insert", "race:", "race insert", "rase:insert", "table::insert", "race: # all"]
        {
            assert_eq!(
                Suppressions::parse(&format!("# known\r\n\n{line}\n")).err(),
                Some((3, line))
            );
        }
    }
}
