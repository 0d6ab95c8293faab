//! When a scheduled Task runs.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff_zones::tz::TimeZone;
use k8s_openapi::jiff::Timestamp;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error("must be five cron fields such as \"30 2 * * *\", or a word such as @daily: {0}")]
    Pattern(String),
    #[error("must be a name from the time zone database, such as Europe/Berlin or UTC")]
    Zone,
}

/// A time of day that the clocks skip runs when they have jumped, and one that they repeat runs once. A pattern
/// with `*` or a step in its time goes by elapsed time.
pub struct Schedule {
    pattern: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn parse(pattern: &str, zone: Option<&str>) -> Result<Self, ScheduleError> {
        if pattern.contains("TZ=") {
            return Err(ScheduleError::Pattern("put the time zone in timeZone".into()));
        }
        let parser =
            CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true);
        let pattern = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern);
        let pattern = pattern.map_err(|error| ScheduleError::Pattern(error.to_string()))?;
        let schedule = Self {
            pattern,
            zone: zone.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(|_| ScheduleError::Zone)?,
        };
        match schedule.next(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(ScheduleError::Pattern("there is no such day".into())),
        }
    }

    /// The last tick that is after `time` and not after `now`.
    pub fn latest(&self, time: Timestamp, now: Timestamp) -> Option<Timestamp> {
        // From ever further back, so that a long absence costs few steps.
        let mut seconds = 60;
        loop {
            let from = Timestamp::from_second(now.as_second() - seconds).map_or(time, |from| from.max(time));
            let ticks = std::iter::successors(self.next(from), |tick| self.next(*tick));
            let latest = ticks.take_while(|tick| *tick <= now).last();
            if latest.is_some() || from == time {
                return latest;
            }
            seconds *= 8;
        }
    }

    /// The first tick after `time`.
    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        let whole =
            jiff_zones::Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
        Timestamp::from_second(self.pattern.find_next_occurrence(&whole, false).ok()?.timestamp().as_second())
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In UTC, as `MM-DDThh:mm`.
    fn ticks<const N: usize>(pattern: &str, from: &str) -> [String; N] {
        let schedule = Schedule::parse(pattern, Some("Europe/Berlin")).unwrap();
        let mut time = from.parse().unwrap();
        std::array::from_fn(|_| {
            time = schedule.next(time).unwrap();
            time.to_string()[5..16].into()
        })
    }

    #[test]
    fn a_time_that_summer_time_skips_runs_at_the_jump() {
        // On 28 March 2027 Berlin goes from 02:00 to 03:00, at 01:00 UTC.
        assert_eq!(
            ticks("30 2 * * *", "2027-03-27T00:00:00Z"),
            ["03-27T01:30", "03-28T01:00", "03-29T00:30"]
        );
        assert_eq!(ticks("0 2,3 * * *", "2027-03-28T00:00:00Z"), ["03-28T01:00", "03-29T00:00"]);
        assert_eq!(
            ticks("*/30 * * * *", "2027-03-28T00:00:00Z"),
            ["03-28T00:30", "03-28T01:00", "03-28T01:30"]
        );
    }

    #[test]
    fn a_time_that_comes_twice_in_autumn_runs_once() {
        // On 31 October 2027 it goes from 03:00 back to 02:00, at 01:00 UTC.
        assert_eq!(ticks("30 2 * * *", "2027-10-30T12:00:00Z"), ["10-31T00:30", "11-01T01:30"]);
        assert_eq!(ticks("30 2 * * *", "2027-10-31T01:10:00Z"), ["11-01T01:30"]);
        assert_eq!(ticks("@hourly", "2027-10-30T23:30:00.5Z"), ["10-31T00:00", "10-31T01:00", "10-31T02:00"]);
    }

    #[test]
    fn what_could_never_run_is_refused() {
        for pattern in [
            "",
            "daily",
            "* * * *",
            "61 * * * *",
            "0 0 30 2 *",
            "*/0 * * * *",
            "CRON_TZ=UTC 0 0 * * *",
            "@reboot",
        ] {
            assert!(matches!(Schedule::parse(pattern, None), Err(ScheduleError::Pattern(_))), "{pattern}");
        }
        for zone in ["Berlin", "CEST", "", "../../etc/passwd"] {
            assert!(matches!(Schedule::parse("@daily", Some(zone)), Err(ScheduleError::Zone)), "{zone}");
        }
    }
}
