//! Rows that memory has no room for.

use rand::{Rng, SeedableRng};
use ringstep_data::Spool;
use ringstep_tensor::Tensor;

#[test]
fn rows_read_the_same_from_disk_as_from_memory() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    for case in 0..40 {
        let (count, width) = (random.random_range(1..200), [0, 1, 3, 700][case % 4]);
        let numbers = Vec::from_iter(0..(count * width) as i32);
        let whole = match case % 8 < 4 {
            true => Tensor::new([count, width], &numbers).unwrap(),
            false => Tensor::from_strings(
                [count, width],
                numbers.iter().map(|&n| vec![n as u8; n as usize % 5].into()).collect(),
            )
            .unwrap(),
        };
        let (mut spool, mut room) = (Spool::default(), random.random_range(0..2) * 2000);
        let step = random.random_range(1..50);
        (0..count)
            .step_by(step)
            .for_each(|start| spool.push(whole.rows(start..count.min(start + step)).unwrap(), &mut room).unwrap());
        let rows = spool.finish().unwrap();
        assert_eq!(Tensor::concat_rows(&Vec::from_iter(rows.parts().map(Result::unwrap))).unwrap(), whole);
        let picks = Vec::from_iter((0..30).map(|_| random.random_range(0..count)));
        let expected = Vec::from_iter(picks.iter().map(|&row| whole.rows(row..row + 1).unwrap()));
        assert_eq!(rows.pick(&picks).unwrap(), Tensor::concat_rows(&expected).unwrap());
    }
}
