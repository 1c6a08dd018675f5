//! What persists between requests.

use std::thread;

use ferroflow::{Code, Model, Tensor};

use crate::{call, fixture, load, refused, text};

/// The sum of `range(40)`, which `move` keeps.
const TOTAL: f32 = 780.0;

fn count_and_total(model: &Model) -> (i64, f32) {
    let outputs = model.signature("total").unwrap().call(&[]).unwrap();
    (outputs[0].values().unwrap()[0], outputs[1].values().unwrap()[0])
}

#[test]
fn a_reader_sees_each_write_whether_it_froze_the_variable_or_not() {
    let model = load("state/shop");
    let mut count = 0;
    // Long pauses let the reader freeze the counter again.
    for reads in [1, 1, 1, 1, 1100, 1, 1, 1] {
        (0..reads).for_each(|_| assert_eq!(count_and_total(&model), (count, TOTAL)));
        count += 1;
        assert_eq!(call(&model, "increment", &[]).unwrap(), Tensor::scalar(count));
    }
    assert_eq!(count_and_total(&load("state/shop")).0, 0);
}

#[test]
fn a_variable_may_change_its_shape() {
    let (model, mut doubled) = (load("state/shop"), vec![2.0_f32]);
    for step in 0..6 {
        let outputs = model.signature("past").unwrap().call(&[]).unwrap();
        assert_eq!(outputs[0].values::<i32>().unwrap(), [doubled.len() as i32]);
        assert_eq!(outputs[1].values::<f32>().unwrap(), doubled);
        let shape = call(&model, "append", &[Tensor::new(&[step], &vec![1.5_f32; step]).unwrap()]).unwrap();
        doubled.extend(vec![3.0; step]);
        assert_eq!(shape.values::<i32>().unwrap(), [doubled.len() as i32]);
    }
}

#[test]
fn concurrent_requests_lose_no_update_and_see_none_half_done() {
    let model = load("state/shop");
    let work = |at: i32| {
        let step = |_| {
            call(&model, "move", &[Tensor::scalar(at)]).unwrap();
            let count = call(&model, "increment", &[]).unwrap().values::<i64>().unwrap()[0];
            let (seen, total) = count_and_total(&model);
            assert!(seen >= count && total == TOTAL, "{seen} after {count}, and a total of {total}");
            count
        };
        Vec::from_iter((0..200).map(step))
    };
    let mut counts = thread::scope(|scope| {
        let threads = Vec::from_iter((0..8).map(|at| scope.spawn(move || work(at))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=1600));
    assert_eq!(call(&model, "price", &[text("apple")]).unwrap(), Tensor::scalar(200.0_f32));
}

#[test]
fn a_failed_request_leaves_the_model_usable() {
    let model = load("state/shop");
    refused(call(&model, "move", &[Tensor::scalar(40)]), Code::InvalidArgument, "[40] is not within");
    refused(call(&model, "price", &[text("quince")]), Code::InvalidArgument, "-1 is not in");
    call(&model, "move", &[Tensor::scalar(1)]).unwrap();
    assert_eq!(count_and_total(&model), (0, TOTAL));
    assert_eq!(call(&model, "price", &[text("pear")]).unwrap(), Tensor::scalar(2.0_f32));
}

#[test]
fn a_restore_replaces_variables_and_tables_or_nothing() {
    let model = load("state/shop");
    let deliver = |name| call(&model, "deliver", &[text(name)]).unwrap().values::<i64>().unwrap()[0];
    assert_eq!([deliver("pear"), deliver("pear"), deliver("plum")], [17, 27, 9]);
    call(&model, "increment", &[]).unwrap();
    refused(model.restore_variables(fixture("state/absent")), Code::NotFound, "index is missing");
    refused(model.restore_variables(fixture("formats/checkpoint/model")), Code::NotFound, "not in the index");
    assert_eq!((count_and_total(&model), deliver("plum")), ((1, TOTAL), 19));

    model.restore_variables(fixture("state/later")).unwrap();
    assert_eq!((count_and_total(&model), deliver("pear"), deliver("plum")), ((100, 40.0), 17, 15));
    assert_eq!(call(&model, "increment", &[]).unwrap(), Tensor::scalar(101_i64));
    assert_eq!(call(&model, "price", &[text("plum")]).unwrap(), Tensor::scalar(1.0_f32));
}

#[test]
fn a_save_replaces_the_one_before_and_leaves_nothing_else() {
    let (model, folder) = (load("state/shop"), tempfile::tempdir().unwrap());
    let prefix = folder.path().join("new/shop");
    for saves in 1..=3 {
        call(&model, "increment", &[]).unwrap();
        call(&model, "deliver", &[text("fig")]).unwrap();
        model.save_variables(&prefix).unwrap();
        let other = load("state/shop");
        other.restore_variables(&prefix).unwrap();
        assert_eq!(count_and_total(&other), (saves, TOTAL));
        assert_eq!(call(&other, "deliver", &[text("fig")]).unwrap(), Tensor::scalar(10 * saves + 9));
        // An index and one data file, or two where that keeps the names apart from the last save's.
        assert_eq!(folder.path().join("new").read_dir().unwrap().count(), if saves == 2 { 3 } else { 2 });
    }
    refused(load("state/files.pb").save_variables(&prefix), Code::FailedPrecondition, "no saver");
}
