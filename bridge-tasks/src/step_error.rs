//! Why a step of a task failed. Harness's errors are kept apart, since a lost connection is tried again.

use bridge_api::Failure;
use bridge_core::HarnessError;

pub enum StepError {
    Harness(HarnessError),
    Other(Failure),
}

impl From<HarnessError> for StepError {
    fn from(error: HarnessError) -> Self {
        Self::Harness(error)
    }
}

impl From<Failure> for StepError {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}
