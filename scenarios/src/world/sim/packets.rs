//! Decides when each packet on turmoil's network arrives.
//!
//! turmoil could time them itself, but it does not tell when one is due, so every millisecond of
//! every flight would have to be ticked through.

use std::{collections::BTreeMap, net::IpAddr, ops::RangeInclusive, time::Duration};

use turmoil::{Protocol, Segment, Sim};

/// The seed picks each packet's latency from this range.
pub(super) const LATENCY_MS: RangeInclusive<u64> = 1..=3;
/// The latency that turmoil is given, so that it delivers nothing by itself.
pub(super) const NEVER: Duration = Duration::from_secs(u32::MAX as u64);

type Pair = (IpAddr, IpAddr);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Condition {
    #[default]
    Normal,
    /// Every packet takes this many milliseconds.
    Slow(u64),
    /// Nothing arrives until the condition changes.
    Held,
}

#[derive(Default)]
struct Link {
    condition: Condition,
    /// When each of its packets arrives, in the order in which turmoil keeps them.
    arrivals: Vec<u64>,
}

pub(super) struct Packets {
    rng: fastrand::Rng,
    links: BTreeMap<Pair, Link>,
}

impl Packets {
    pub fn new(seed: u64) -> Self {
        // The client's own seeds come from the generator that this is forked from.
        Self { rng: fastrand::Rng::with_seed(seed).fork(), links: BTreeMap::new() }
    }

    /// Gives a time to each packet that is new. Call it whenever a host may have sent one.
    pub fn schedule(&mut self, sim: &Sim<'_>, now: u64) {
        sim.links(|links| {
            for packets in links {
                let link = self.links.entry(packets.pair()).or_default();
                let mut previous = None;
                for packet in packets.skip(link.arrivals.len()) {
                    let latency = match link.condition {
                        Condition::Slow(ms) => ms,
                        _ => self.rng.u64(LATENCY_MS),
                    };
                    let mut arrival = now.saturating_add(latency);
                    // A segment that overtook another could not be read any sooner, and its
                    // arrival would cost a tick.
                    if let Some((ends, ahead)) = previous
                        && ends == packet.pair()
                        && !matches!(packet.protocol(), Protocol::Tcp(Segment::Rst))
                    {
                        arrival = arrival.max(ahead);
                    }
                    previous = Some((packet.pair(), arrival));
                    link.arrivals.push(arrival);
                }
            }
        });
    }

    /// Marks the packets that are due. turmoil's next step must follow, and hands them over.
    pub fn deliver(&mut self, sim: &Sim<'_>, now: u64) {
        sim.links(|links| {
            for mut packets in links {
                let Some(link) = self.links.get_mut(&packets.pair()) else { continue };
                if link.condition != Condition::Held {
                    link.arrivals.retain(|&arrival| {
                        let due = packets.next().filter(|_| arrival <= now);
                        due.map(|packet| packet.deliver()).is_none()
                    });
                }
            }
        });
    }

    /// When the next packet arrives. One that is held does not count.
    pub fn next_arrival(&self) -> Option<u64> {
        let moving = self.links.values().filter(|link| link.condition != Condition::Held);
        moving.flat_map(|link| &link.arrivals).copied().min()
    }

    pub fn set_condition(&mut self, ends: Pair, condition: Condition) {
        self.link(ends).condition = condition;
    }

    /// Follows turmoil, which drops a link's packets when it is partitioned.
    pub fn forget(&mut self, ends: Pair) {
        self.link(ends).arrivals.clear();
    }

    fn link(&mut self, (a, b): Pair) -> &mut Link {
        self.links.entry((a.min(b), a.max(b))).or_default()
    }
}
