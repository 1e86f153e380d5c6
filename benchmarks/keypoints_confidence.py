"""How well keypoint scores tell errors under 0.1 of the box from the rest (AUROC).

Each category gets seeded supports, and its other instances are queries. A search is
given only the pictures that hold one instance, and what it misses is counted apart.
"""

import numpy as np
from keypoints_common import (
    auroc,
    chosen_examples,
    errors,
    load_predictor,
    parser,
    print_row,
    shuffled,
    use_supports,
    with_box,
)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--shots", type=int, default=5)
    options.add_argument("--queries", type=int, help="Per category; by default all.")
    options.add_argument("--search", action="store_true", help="Give no boxes.")
    args = options.parse_args()
    predictor, pooled, missed = load_predictor(args), [], 0
    heads = "Mean score, %", "Under 0.1, %", "Expected error, %", "Real error, %"
    print_row("Category", "AUROC", *heads)
    for category, members in chosen_examples(args).items():
        members, own = shuffled(members), []
        use_supports(predictor, category, members[: args.shots])
        images = [example.image for example in members]
        queries = members[args.shots :]
        if args.search:
            queries = [query for query in queries if images.count(query.image) == 1]
        for query in queries[: args.queries]:
            if args.search:
                found = next(iter(predictor.predict(query.load())), None)
            else:
                found = with_box(predictor, query)
            if found is None:
                missed += 1
                continue
            error = errors(found, query)
            expected = np.nan if found.errors is None else found.errors / query.size
            told = np.c_[np.broadcast_arrays(found.scores, expected)]
            own.append(np.c_[told[query.instance.labelled], error][np.isfinite(error)])
        if own:
            pooled += own
            report(category.name, np.vstack(own))
    report("All", np.vstack(pooled))
    print(f"{len(pooled)} instances were found, and {missed} missed.")


def report(name: str, points: np.ndarray) -> None:
    scores, expected, error = points.T
    means = (100 * own.mean() for own in (scores, error < 0.1, expected, error))
    print_row(name, f"{auroc(scores, error < 0.1):.3f}", *means)


if __name__ == "__main__":
    main()
