//! Producers and the merger together, without a drain thread.

use super::host_queues::{HostQueues, MAX_RING_BYTES};
use super::merge::RingMerger;
use super::producer::{EventProducer, IfFull, OVERFLOW_RECORDS};
use super::record::{RecordHeader, RecordKind, encode_gap};
use crate::os::{clock::Clock, leak};
use kerntally_collector::event::{DomainId, StackAfterGap};
use std::sync::atomic::Ordering::Relaxed;

const STACK: StackAfterGap = StackAfterGap { domain: DomainId(3), lowest: 1, depth: 2 };
/// What [`drain`] gives in place of a number for a gap.
const GAP: u32 = u32::MAX;

fn queues() -> &'static HostQueues {
    leak(HostQueues::new(Clock::new(), leak(Default::default())))
}

/// Takes all the room for rings, so that a producer can get no other.
fn exhaust(queues: &HostQueues) {
    while queues.reserve(1024) {}
}

fn write_at(producer: &mut EventProducer, ticks: u64, number: u32, if_full: IfFull) -> bool {
    let header = RecordHeader { ticks, ..RecordHeader::with_word(RecordKind::Mark, number) };
    let record = header.encode(b"a name");
    producer.try_write(record) || producer.write_cold(record, if_full, || vec![STACK])
}

fn write(producer: &mut EventProducer, number: u32, if_full: IfFull) -> bool {
    let ticks = producer.stamp();
    write_at(producer, ticks, number, if_full)
}

/// Writes records numbered from 0 until one is dropped, and returns how many were not.
fn fill(producer: &mut EventProducer, if_full: IfFull) -> u32 {
    (0..).find(|&number| !write(producer, number, if_full)).unwrap()
}

/// The number of each record that is older than `before`.
fn drain(merger: &mut RingMerger, queues: &HostQueues, before: u64) -> Vec<u32> {
    let mut numbers = Vec::new();
    let given = merger.drain(queues, before, |_, header, body| {
        let is_gap = header.kind == RecordKind::Gap;
        assert_eq!(body, if is_gap { encode_gap(&[STACK]) } else { b"a name".into() });
        numbers.push(if is_gap { GAP } else { header.word });
    });
    assert_eq!(given, numbers.len());
    numbers
}

#[test]
fn a_ring_grows_to_its_limit_and_keeps_the_order() {
    let (queues, mut merger) = (queues(), RingMerger::default());
    let mut producer = EventProducer::new(queues);

    let written = fill(&mut producer, IfFull::Drop);

    assert!(written as usize * 38 > MAX_RING_BYTES);
    assert_eq!(queues.dropped.load(Relaxed), 1);
    assert_eq!(drain(&mut merger, queues, u64::MAX), Vec::from_iter(0..written));
}

#[test]
fn a_gap_lasts_until_there_is_room_and_is_told_once_before_the_next_record() {
    let (queues, mut merger) = (queues(), RingMerger::default());
    let mut producer = EventProducer::new(queues);
    write(&mut producer, 0, IfFull::Drop);
    exhaust(queues);
    fill(&mut producer, IfFull::Drop);

    assert!(!write(&mut producer, 1, IfFull::Drop));
    assert_eq!(queues.dropped.load(Relaxed), 2);
    assert!(!drain(&mut merger, queues, u64::MAX).contains(&GAP));
    assert_eq!(merger.in_gap().count(), 1);

    assert!(write(&mut producer, 7, IfFull::Drop) && write(&mut producer, 8, IfFull::Drop));
    assert_eq!(drain(&mut merger, queues, u64::MAX), [GAP, 7, 8]);
    assert_eq!(merger.in_gap().count(), 0);
}

#[test]
fn records_that_overflow_keep_their_place_among_those_of_the_ring() {
    let (queues, mut merger) = (queues(), RingMerger::default());
    let mut producer = EventProducer::new(queues);
    write(&mut producer, 0, IfFull::Drop);
    exhaust(queues);

    assert!((1..2000).all(|number| write(&mut producer, number, IfFull::Overflow)));
    assert!(queues.overflow.len() > 1000);
    assert_eq!(drain(&mut merger, queues, 0), [0; 0]);
    assert!(write(&mut producer, 2000, IfFull::Drop));

    assert_eq!(drain(&mut merger, queues, u64::MAX), Vec::from_iter(0..=2000));
    assert_eq!(queues.dropped.load(Relaxed), 0);
}

#[test]
fn starts_leave_half_of_the_overflow_queue_to_their_ends() {
    let queues = queues();
    exhaust(queues);
    let mut producer = EventProducer::new(queues);

    let starts = fill(&mut producer, IfFull::OverflowIfRoom) as usize;
    let ends = fill(&mut producer, IfFull::Overflow) as usize;

    // The start that was dropped began a gap, whose record takes one place.
    assert_eq!([starts, ends], [OVERFLOW_RECORDS / 2, OVERFLOW_RECORDS / 2 - 1]);
    assert_eq!(queues.dropped.load(Relaxed), 2);
}

#[test]
fn threads_merge_in_time_order_however_the_rounds_fall() {
    for seed in 0..20 {
        let (queues, mut merger) = (queues(), RingMerger::default());
        let mut random = fastrand::Rng::with_seed(seed);
        let mut producers = Vec::from_iter((0..4).map(|_| EventProducer::new(queues)));
        let (mut merged, mut thread, mut before) = (Vec::new(), 0, 0);
        for number in 0..5000 {
            if random.u8(..8) == 0 {
                thread = random.usize(..producers.len());
            }
            assert!(write_at(&mut producers[thread], number.into(), number, IfFull::Drop));
            if random.u16(..1000) == 0 {
                before = random.u32(before..=number);
                merged.extend(drain(&mut merger, queues, before.into()));
                assert_eq!(merged, Vec::from_iter(0..before), "seed {seed}");
            }
        }
        merged.extend(drain(&mut merger, queues, u64::MAX));
        assert_eq!(merged, Vec::from_iter(0..5000), "seed {seed}");
    }
}

#[test]
fn an_ended_threads_records_are_given_and_its_room_is_freed() {
    let (queues, mut merger) = (queues(), RingMerger::default());
    let mut producer = EventProducer::new(queues);
    write_at(&mut producer, 10, 1, IfFull::Drop);
    exhaust(queues);
    drop(producer);
    assert!(!queues.has_room_for(1024));

    assert_eq!(drain(&mut merger, queues, 10), [0; 0]);
    assert_eq!(drain(&mut merger, queues, 11), [1]);
    assert!(queues.has_room_for(1024));
}

#[test]
fn a_launch_call_that_has_not_returned_is_seen() {
    let (queues, mut merger) = (queues(), RingMerger::default());
    let mut producer = EventProducer::new(queues);
    write_at(&mut producer, 10, 1, IfFull::Drop);
    drain(&mut merger, queues, u64::MAX);

    producer.set_in_launch(10);
    assert_eq!([10, 11].map(|ticks| merger.is_launching_since_before(ticks)), [false, true]);
    producer.set_in_launch(0);
    assert!(!merger.is_launching_since_before(11));
}
