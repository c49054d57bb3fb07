use kerntally_annotate::{profile_mark, profile_scope};

#[test]
fn names_are_evaluated_once_with_the_feature_and_never_without() {
    let mut evaluated = 0;
    let mut name = || {
        evaluated += 1;
        String::from("with a \0 in it")
    };
    profile_scope!(name());
    profile_mark!(name());
    assert_eq!(evaluated, if cfg!(feature = "observability") { 2 } else { 0 });
}

#[test]
fn a_future_that_holds_a_range_can_move_between_threads() {
    let name = String::from("borrowed");
    let future = async {
        profile_scope!(name);
        std::future::ready(name.len()).await
    };
    let poll = || {
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        std::pin::pin!(future).poll(&mut context)
    };
    assert_eq!(std::thread::scope(|scope| scope.spawn(poll).join().unwrap()), 8.into());
}
