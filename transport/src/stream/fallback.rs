//! Several connection managers as one, which tries them in turn.

use super::{End, Lane, Manager};
use std::collections::VecDeque;
use std::time::Instant;

type OnLane = Box<dyn Fn(&[String]) + Send>;

pub struct Fallback {
    /// The first is in use.
    managers: VecDeque<Box<dyn Manager>>,
    failures: Vec<String>,
    has_lane: bool,
    /// A lane that a manager had at once, when started by a timer.
    early_lane: Option<Box<dyn Lane>>,
    on_lane: OnLane,
}

impl Fallback {
    /// When a manager gives a lane, `on_lane` is told what became of those before it.
    pub fn new(
        managers: Vec<Box<dyn Manager>>,
        on_lane: impl Fn(&[String]) + Send + 'static,
    ) -> Self {
        let (managers, on_lane) = (managers.into(), Box::new(on_lane));
        Self { managers, failures: Vec::new(), has_lane: false, early_lane: None, on_lane }
    }

    /// Fails, with every cause so far, if there is no other manager.
    fn move_on(&mut self, cause: String) -> Result<(), End> {
        self.failures.push(cause);
        self.managers.pop_front();
        self.managers.front().map(drop).ok_or_else(|| End::Failed(self.failures.join("; ")))
    }
}

impl Manager for Fallback {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        while let (None, Some(manager)) = (&self.early_lane, self.managers.front_mut()) {
            match manager.connect() {
                Ok(lane) => {
                    self.has_lane = lane.is_some();
                    lane.as_ref().inspect(|_| (self.on_lane)(&self.failures));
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
        let mut fallback = Fallback::new(managers.into(), |_| unreachable!());
        assert!(matches!(fallback.connect(), Ok(None)));
        assert_eq!(fallback.check(Instant::now()), Ok(true));
        assert!(fallback.has_another_lane() && matches!(fallback.connect(), Ok(None)));
        let causes = "refused; silent; a connection failed before it carried anything";
        assert_eq!(fallback.check(Instant::now()), Err(End::Failed(format!("{causes}; last"))));
        let expected = ["try refused", "try silent", "try unused", "try last"];
        assert_eq!(Vec::from_iter(logged.try_iter()), expected);
    }
}
