//! Several connection managers as one, which tries them in turn.

use super::{End, Lane, Manager};
use std::collections::VecDeque;
use std::time::Instant;

pub struct Fallback {
    /// The first is in use.
    managers: VecDeque<Box<dyn Manager>>,
    failures: Vec<String>,
    has_lane: bool,
    /// A lane that a manager had at once, when started by a timer.
    early_lane: Option<Box<dyn Lane>>,
    on_last_resort: Box<dyn Fn(&str) + Send>,
    on_lane: Box<dyn Fn(usize) + Send>,
}

impl Fallback {
    /// `on_last_resort` is told what became of the others, when only the last manager is left.
    /// `on_lane` is told how many had failed, when one gives a lane.
    pub fn new(
        managers: Vec<Box<dyn Manager>>,
        on_last_resort: impl Fn(&str) + Send + 'static,
        on_lane: impl Fn(usize) + Send + 'static,
    ) -> Self {
        Self {
            managers: managers.into(),
            failures: Vec::new(),
            has_lane: false,
            early_lane: None,
            on_last_resort: Box::new(on_last_resort),
            on_lane: Box::new(on_lane),
        }
    }

    /// Fails, with every cause so far, if there is no other manager.
    fn move_on(&mut self, cause: String) -> Result<(), End> {
        self.failures.push(cause);
        self.managers.pop_front();
        match self.managers.len() {
            0 => return Err(End::Failed(self.failures.join("; "))),
            1 => (self.on_last_resort)(&self.failures.join("; ")),
            _ => {}
        }
        Ok(())
    }
}

impl Manager for Fallback {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        while let (None, Some(manager)) = (&self.early_lane, self.managers.front_mut()) {
            match manager.connect() {
                Ok(lane) => {
                    self.has_lane = lane.is_some();
                    lane.as_ref().inspect(|_| (self.on_lane)(self.failures.len()));
                    return Ok(lane);
                }
                Err(end) => self.move_on(end.to_string())?,
            }
        }
        let no_way = || End::Failed("there is no way to reach it".into());
        self.early_lane.take().map(Some).ok_or_else(no_way)
    }

    fn has_another_lane(&mut self) -> bool {
        self.has_lane = false;
        self.managers.front_mut().is_some_and(|manager| manager.has_another_lane())
            || self.move_on("a connection failed before it carried anything".into()).is_ok()
    }

    fn check(&mut self, now: Instant) -> Result<bool, End> {
        match self.managers.front_mut().map_or(Ok(false), |manager| manager.check(now)) {
            Err(end) if !self.has_lane => {
                self.move_on(end.to_string())?;
                self.early_lane = self.connect()?;
                Ok(true)
            }
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc::{Sender, channel};

    /// Fails to connect, or else fails at its first timer.
    struct Failing(&'static str, Sender<String>);

    impl Manager for Failing {
        fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
            self.1.send(format!("try {}", self.0)).unwrap();
            if self.0 == "refused" { Err(End::Failed(self.0.into())) } else { Ok(None) }
        }

        fn check(&mut self, _: Instant) -> Result<bool, End> {
            Err(End::Failed(self.0.into()))
        }
    }

    #[test]
    fn each_manager_is_tried_in_turn_and_the_last_failure_names_every_cause() {
        let (log, logged) = channel();
        let managers = ["refused", "silent", "unused", "last"]
            .map(|it| Box::new(Failing(it, log.clone())) as _);
        let on_last_resort = move |why: &str| log.send(why.into()).unwrap();
        let mut fallback = Fallback::new(managers.into(), on_last_resort, |_| unreachable!());
        assert!(matches!(fallback.connect(), Ok(None)));
        assert_eq!(fallback.check(Instant::now()), Ok(true));
        assert!(fallback.has_another_lane() && matches!(fallback.connect(), Ok(None)));
        let causes = "refused; silent; a connection failed before it carried anything";
        assert_eq!(fallback.check(Instant::now()), Err(End::Failed(format!("{causes}; last"))));
        let expected = ["try refused", "try silent", "try unused", causes, "try last"];
        assert_eq!(Vec::from_iter(logged.try_iter()), expected);
    }
}
