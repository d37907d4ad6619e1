//! Tells whether a caller is still there. The HTTP server finds that out only once it writes to them.

use std::{
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    sync::{Arc, Weak},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Must be dropped no later than the socket that it was made from.
pub(crate) struct OpenSocket(Arc<RawFd>);

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Caller(Weak<RawFd>);

impl OpenSocket {
    pub(crate) fn new(socket: &impl AsRawFd) -> Self {
        Self(Arc::new(socket.as_raw_fd()))
    }

    pub(crate) fn caller(&self) -> Caller {
        Caller(Arc::downgrade(&self.0))
    }
}

impl Caller {
    /// One that has only shut its sending half looks the same.
    pub(crate) fn has_left(&self) -> bool {
        let Some(descriptor) = self.0.upgrade() else { return true };
        #[expect(
            unsafe_code,
            reason = "hyper owns the socket, and a second descriptor would halve the connections"
        )]
        // SAFETY: the socket is open while its `OpenSocket` exists, and a poll changes nothing.
        let socket = unsafe { BorrowedFd::borrow_raw(*descriptor) };
        poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&Timespec::default()))
            .is_ok_and(|ready| ready > 0)
    }
}
