//! Summaries of a sequence of intervals, at every scale.

const FAN_OUT: usize = 8;

/// A stretch of time to be drawn.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub from: i64,
    pub to: i64,
    /// The length of a pixel. What is no longer than this is merged with its neighbours.
    pub grain: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block<T> {
    pub start: i64,
    pub end: i64,
    pub content: T,
}

pub trait Merge: Copy {
    fn merge(self, later: Self) -> Self;
}

/// A tree over leaves that are in order and do not overlap. The leaves themselves are not stored.
pub struct Pyramid<T> {
    leaves: usize,
    /// Each block of a level covers [`FAN_OUT`] of the level before, or of the leaves.
    levels: Vec<Vec<Block<T>>>,
}

impl<T: Merge> Block<T> {
    fn join(self, later: Self) -> Self {
        Self { start: self.start, end: later.end, content: self.content.merge(later.content) }
    }
}

impl<T: Merge> Pyramid<T> {
    pub fn new(leaves: usize, leaf: impl Fn(usize) -> Block<T>) -> Self {
        let mut pyramid = Self { leaves, levels: Vec::new() };
        while let (height, width @ 2..) =
            (pyramid.levels.len(), pyramid.width(pyramid.levels.len()))
        {
            let parent = |first: usize| {
                let mut children =
                    (first..width.min(first + FAN_OUT)).map(|at| pyramid.block(height, at, &leaf));
                children.next().map(|first| children.fold(first, Block::join))
            };
            let mut level = Vec::with_capacity(width.div_ceil(FAN_OUT));
            level.extend((0..width).step_by(FAN_OUT).filter_map(parent));
            pyramid.levels.push(level);
        }
        pyramid
    }

    /// The leaves in a window, in order, with neighbours that together span two grains or less made one.
    pub fn blocks(&self, window: Window, leaf: impl Fn(usize) -> Block<T>) -> Vec<Block<T>> {
        let mut found = Vec::new();
        self.visit(self.levels.len(), 0, window, &leaf, &mut found);
        found
    }

    /// Goes through the siblings that begin at `first`.
    fn visit(
        &self,
        height: usize,
        first: usize,
        window: Window,
        leaf: &impl Fn(usize) -> Block<T>,
        found: &mut Vec<Block<T>>,
    ) {
        let fits = |start: i64, end: i64| end - start <= window.grain.saturating_mul(2);
        for at in first..self.width(height).min(first + FAN_OUT) {
            let block = self.block(height, at, leaf);
            if block.start > window.to {
                return;
            }
            match found.last_mut() {
                _ if block.end < window.from => {}
                _ if height > 0 && !fits(block.start, block.end) => {
                    self.visit(height - 1, at * FAN_OUT, window, leaf, found)
                }
                Some(last) if fits(last.start, block.end) => *last = last.join(block),
                _ => found.push(block),
            }
        }
    }

    fn width(&self, height: usize) -> usize {
        height.checked_sub(1).map_or(self.leaves, |level| self.levels[level].len())
    }

    fn block(&self, height: usize, at: usize, leaf: &impl Fn(usize) -> Block<T>) -> Block<T> {
        height.checked_sub(1).map_or_else(|| leaf(at), |level| self.levels[level][at])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first and the last leaf.
    impl Merge for (usize, usize) {
        fn merge(self, later: Self) -> Self {
            assert_eq!(self.1 + 1, later.0, "only neighbours are merged");
            (self.0, later.1)
        }
    }

    #[test]
    fn a_picture_covers_every_leaf_in_view_once_and_grows_only_with_the_pixels() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut now = 0;
            let mut length = |random: &mut fastrand::Rng| {
                let scale = 1 << random.u8(0..14);
                now += random.i64(0..scale);
                now
            };
            let count = random.usize(0..3000);
            let leaves: Vec<_> = (0..count)
                .map(|at| Block {
                    start: length(&mut random),
                    end: length(&mut random),
                    content: (at, at),
                })
                .collect();
            let (from, pixels) = (random.i64(0..=now), random.i64(1..200));
            let grain = random.i64(1..=1 + now / pixels);
            let window = Window { from, to: from + grain * pixels, grain };

            let blocks = Pyramid::new(count, |at| leaves[at]).blocks(window, |at| leaves[at]);
            let covered: Vec<_> =
                blocks.iter().flat_map(|block| block.content.0..=block.content.1).collect();
            assert!(covered.windows(2).all(|pair| pair[0] + 1 == pair[1]), "seed {seed}");
            let mut visible =
                leaves.iter().filter(|leaf| leaf.end >= from && leaf.start <= window.to);
            assert!(
                visible.all(|leaf| covered.binary_search(&leaf.content.0).is_ok()),
                "seed {seed}"
            );
            assert!(
                blocks
                    .iter()
                    .all(|it| it.content.0 == it.content.1 || it.end - it.start <= 2 * grain),
                "seed {seed}"
            );
            assert!(
                blocks.len() as i64 <= pixels + 4,
                "seed {seed}: {} blocks in {pixels} pixels",
                blocks.len()
            );
        }
    }
}
