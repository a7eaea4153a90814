//! How a volume's space is shared out, and which segments are worth emptying. Decisions only, no I/O.

use super::format::SegmentId;
use crate::Space;

const MIB: u64 = 1 << 20;

/// Thresholds on free space. Each grows with the volume up to a cap, so a large shared disk is judged by the bytes
/// that it has left and not by a percentage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    /// Bulk appends leave this much free.
    pub reserve: u64,
    /// Space is short within this much of the reserve.
    pub margin: u64,
    /// The part of the reserve that is held in a file, out of other programs' reach.
    pub ballast: u64,
    /// Essential appends and catalog puts leave this much free, for clean-up.
    pub floor: u64,
    pub segment_bytes: u64,
}

impl Budget {
    pub fn new(volume_bytes: u64, segment_bytes: u64) -> Self {
        let reserve = (volume_bytes / 8).clamp(2 * MIB, 256 * MIB).min(volume_bytes / 4);
        let ballast = (reserve * 3 / 4).min(8 * MIB);
        Self {
            reserve,
            margin: (volume_bytes / 8).min(2048 * MIB),
            ballast,
            floor: ballast / 2,
            // Emptying a segment takes room for its live part first, and that room comes from the reserve.
            segment_bytes: segment_bytes.min(reserve / 4).min(volume_bytes / 32),
        }
    }

    /// `refused` is the size of a Bulk append that did not fit. Space stays full until one like it would.
    pub fn level(&self, free: u64, refused: u64) -> Space {
        if free <= self.reserve + refused.min(self.margin / 2) {
            Space::Full
        } else if free < self.reserve + self.margin {
            Space::Short
        } else {
            Space::Plenty
        }
    }

    /// The segments whose live frames should move so that their files can go, emptiest first.
    pub fn worth_emptying(&self, sealed: &[Usage], space: Space, free: u64) -> Vec<SegmentId> {
        let most_live_eighths = if space == Space::Full { 7 } else { 4 };
        let mut sparse: Vec<&Usage> = sealed
            .iter()
            .filter(|usage| usage.dead() >= LEAST_GAIN_BYTES && usage.live * 8 <= usage.size * most_live_eighths)
            .collect();
        // A queue's oldest segment is always part dead and about to go by itself, so a little waste is left alone.
        let waste: u64 = sparse.iter().map(|usage| usage.dead()).sum();
        if space == Space::Plenty && waste < 2 * self.segment_bytes {
            return Vec::new();
        }
        sparse.sort_by_key(|usage| usage.live * 1024 / usage.size);
        let room = free.saturating_sub(self.floor / 4);
        let mut moved = 0;
        let mut chosen = Vec::new();
        for usage in sparse {
            // Checkpoints wait for the move, so one round copies about a segment.
            if moved + usage.live <= room && moved < self.segment_bytes {
                moved += usage.live;
                chosen.push(usage.id);
            }
        }
        chosen
    }

    /// Whether to end the segment being written early, so that its dead bytes can be given back.
    pub fn worth_sealing(&self, active: Usage) -> bool {
        active.dead() >= (self.segment_bytes / 8).clamp(LEAST_GAIN_BYTES, MIB) && active.live <= active.size / 2
    }
}

/// Less than a block frees nothing.
const LEAST_GAIN_BYTES: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    pub id: SegmentId,
    pub size: u64,
    pub live: u64,
}

impl Usage {
    fn dead(&self) -> u64 {
        self.size.saturating_sub(self.live)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn sealed(live_mib: &[u64]) -> Vec<Usage> {
        (0..).zip(live_mib).map(|(id, live)| Usage { id: SegmentId(id), size: 64 * MIB, live: live * MIB }).collect()
    }

    fn emptied(live_mib: &[u64], space: Space, free: u64) -> Vec<u64> {
        Budget::new(100 * GIB, 64 * MIB).worth_emptying(&sealed(live_mib), space, free).iter().map(|id| id.0).collect()
    }

    #[test]
    fn a_large_disk_that_is_nine_tenths_full_has_plenty() {
        let budget = Budget::new(250 * GIB, 64 * MIB);
        assert_eq!(budget.level(25 * GIB, 0), Space::Plenty);
        assert_eq!(budget.level(GIB, 0), Space::Short);
        assert_eq!(budget.level(100 * MIB, 0), Space::Full);
    }

    #[test]
    fn a_small_volume_gets_a_small_reserve_and_small_segments() {
        let budget = Budget::new(8 * MIB, 64 * MIB);
        assert_eq!((budget.reserve, budget.segment_bytes), (2 * MIB, MIB / 4));
    }

    #[test]
    fn one_oversized_append_does_not_make_a_roomy_volume_full() {
        let budget = Budget::new(16 * MIB, 64 * MIB);
        assert_eq!(budget.level(15 * MIB, 60 * MIB), Space::Plenty);
        assert_eq!(budget.level(2 * MIB + 100, 200), Space::Full);
    }

    #[test]
    fn the_head_of_a_queue_is_moved_only_when_space_is_short() {
        assert_eq!(emptied(&[10, 64, 64], Space::Plenty, 50 * GIB), [0u64; 0]);
        assert_eq!(emptied(&[10, 64, 64], Space::Short, GIB), [0]);
    }

    #[test]
    fn the_emptiest_segments_go_first_and_only_as_many_as_fit() {
        assert_eq!(emptied(&[20, 1, 60, 5], Space::Plenty, 50 * GIB), [1, 3, 0]);
        assert_eq!(emptied(&[20, 1, 60, 5], Space::Full, 10 * MIB), [1, 3]);
    }
}
