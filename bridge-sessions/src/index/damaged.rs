/// The index is not as it was written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(String);

impl From<std::io::Error> for Damaged {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<&str> for Damaged {
    fn from(why: &str) -> Self {
        Self(why.to_owned())
    }
}
