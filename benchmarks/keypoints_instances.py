"""Recall and precision of `--max-instances auto`, on images that hold several.

Five supports come from the first half of each category's seeded images. That half
was used to tune the search; the second is held out. A find counts when its keypoints
lie, on average, within 0.2 of the box of an instance that no better find has taken.
"""

from keypoints_common import (
    chosen_examples,
    errors,
    load_predictor,
    parser,
    print_row,
    shuffled,
    use_supports,
)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--half", choices=["tuning", "held-out"], default="held-out")
    args = options.parse_args()
    predictor = load_predictor(args)
    print_row("Category", "Images", "Instances", "Recall", "Precision")
    for category, members in chosen_examples(args).items():
        members = shuffled(members)
        images = list(dict.fromkeys(example.image for example in members))
        use_supports(predictor, category, members[:5])
        middle = len(images) // 2
        half = images[5:middle] if args.half == "tuning" else images[middle:]
        groups = [[e for e in members if e.image is image] for image in half]
        groups = [group for group in groups if len(group) > 1]
        hits = finds = 0
        for group in groups:
            left = list(group)
            for found in predictor.predict(group[0].load(), max_instances="auto"):
                finds += 1
                near = [truth for truth in left if errors(found, truth).mean() < 0.2]
                if near:
                    left.remove(near[0])
                    hits += 1
        total = sum(map(len, groups))
        print_row(
            category.name,
            len(groups),
            total,
            100 * hits / total,
            100 * hits / max(finds, 1),
        )


if __name__ == "__main__":
    main()
