//! Moments, as replies show them.

use jiff::{SignedDuration, Timestamp, fmt::temporal::DateTimePrinter, tz::TimeZone};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A moment that is shown in RFC 3339 with the local offset.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct LocalTime(pub Timestamp);

impl Serialize for LocalTime {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (mut text, offset) = (String::with_capacity(32), TimeZone::system().to_offset(self.0));
        let printed =
            DateTimePrinter::new().precision(Some(0)).print_timestamp_with_offset(&self.0, offset, &mut text);
        printed.map_err(serde::ser::Error::custom).and_then(|()| out.serialize_str(&text))
    }
}

/// A moment that is shown as the milliseconds that have passed since.
#[derive(Clone, Copy, Debug)]
pub struct Elapsed(pub Timestamp);

impl Serialize for Elapsed {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u64(self.millis())
    }
}

impl<'de> Deserialize<'de> for Elapsed {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let elapsed = SignedDuration::from_millis(i64::deserialize(input)?);
        Timestamp::now().checked_sub(elapsed).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Elapsed {
    /// The milliseconds that have passed by now.
    pub fn millis(self) -> u64 {
        Timestamp::now().duration_since(self.0).as_millis().try_into().unwrap_or(0)
    }
}
