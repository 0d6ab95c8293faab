use std::panic::catch_unwind;

use fastrand::Rng;

fn damage(input: &mut Vec<u8>, samples: &[Vec<u8>], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = (start + random.usize(..4)).min(input.len());
    let other = &samples[random.usize(..samples.len())];
    let borrowed = other.iter().skip(random.usize(..other.len())).take(random.usize(1..12));
    let replacement = match random.u8(..4) {
        0 => Vec::new(),
        1 => borrowed.copied().collect(),
        2 => Vec::from_iter((start..end).map(|_| random.u8(..))),
        _ => Vec::from_iter((start..end).map(|_| b"\0\xff./-9"[random.usize(..6)])),
    };
    input.splice(start..end, replacement);
}

fn try_damaged_samples(name: &str, rounds: usize) {
    let target = crate::target(name).unwrap();
    let samples = (target.samples)();
    let mut random = Rng::with_seed(16);
    for round in 0..rounds {
        let mut input = samples[round % samples.len()].clone();
        for _ in 0..random.usize(..4) {
            damage(&mut input, &samples, &mut random);
        }
        assert!(catch_unwind(|| (target.check)(&input)).is_ok(), "{}", input.escape_ascii());
    }
}

macro_rules! targets {
    ($($name:ident: $rounds:expr),* $(,)?) => {$(
        #[test]
        fn $name() {
            try_damaged_samples(stringify!($name), $rounds);
        }
    )*};
}

targets!(yaml: 3000, quantity: 30_000, protobuf: 5000, patch: 5000, selector: 10_000, archive: 500, guest: 1500, dns: 5000);
