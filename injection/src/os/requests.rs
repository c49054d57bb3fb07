//! Asks another thread for something and tells when it is done, with no lock and no allocation.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The number of one request. Later requests have higher numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// A count of the requests for one piece of work. Doing the work once serves all that were made
/// before it began.
#[derive(Default)]
pub struct RequestCounter {
    asked: AtomicU64,
    served: AtomicU64,
}

impl RequestCounter {
    pub fn ask(&self) -> Ticket {
        Ticket(self.asked.fetch_add(1, SeqCst) + 1)
    }

    pub fn last_asked(&self) -> Ticket {
        Ticket(self.asked.load(SeqCst))
    }

    pub fn last_served(&self) -> Ticket {
        Ticket(self.served.load(SeqCst))
    }

    /// The latest request, unless it has been served. Take it before the work begins.
    pub fn pending(&self) -> Option<Ticket> {
        Some(self.last_asked()).filter(|&ticket| !self.has_served(ticket))
    }

    /// Marks that request as done, with all before it.
    pub fn serve(&self, ticket: Ticket) {
        self.served.fetch_max(ticket.0, SeqCst);
    }

    pub fn has_served(&self, ticket: Ticket) -> bool {
        self.last_served() >= ticket
    }
}

/// Requests for work that can fail, such as a write.
#[derive(Default)]
pub struct FallibleRequests {
    pub counter: RequestCounter,
    succeeded: AtomicU64,
    failed: AtomicU64,
}

impl FallibleRequests {
    /// `has_succeeded` is `None` if the work was given up before that was known.
    pub fn serve(&self, ticket: Ticket, has_succeeded: Option<bool>) {
        match has_succeeded {
            Some(true) => _ = self.succeeded.fetch_max(ticket.0, SeqCst),
            Some(false) => _ = self.failed.fetch_max(ticket.0, SeqCst),
            None => {}
        }
        self.counter.serve(ticket);
    }

    /// `None` if that is not known. A later success makes up for a failure.
    pub fn has_succeeded(&self, ticket: Ticket) -> Option<bool> {
        if self.succeeded.load(SeqCst) >= ticket.0 {
            Some(true)
        } else if self.failed.load(SeqCst) >= ticket.0 {
            Some(false)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_serves_only_the_requests_from_before_it_began() {
        let requests = FallibleRequests::default();
        assert!(requests.counter.pending().is_none());
        let early = requests.counter.ask();
        let taken = requests.counter.pending().unwrap();
        let late = requests.counter.ask();

        requests.serve(taken, Some(false));
        assert_eq!([early, late].map(|it| requests.has_succeeded(it)), [Some(false), None]);

        requests.serve(requests.counter.pending().unwrap(), Some(true));
        assert_eq!([early, late].map(|it| requests.has_succeeded(it)), [Some(true); 2]);
        assert!(requests.counter.pending().is_none());
    }
}
