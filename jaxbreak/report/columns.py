"""What the columns of each CSV file mean. The page's legend lists them."""

_LABELS = {"problem variant": "The study's labels."}

RESULTS = _LABELS | {
    "model": "The model's label.",
    "budget_s spent_s": "The budget, and what was really spent. N* uses the latter.",
    "n_train data_percent": "Training samples, and their share of the budget.",
    "ladder case": "paper or tuned; avg or worst.",
    "nrmse inference_s": "The surrogate's test error, and its cost for one solve.",
    "rung rung_s": "The match and its cost. Empty if the surrogate diverged.",
    "n_star n_star_low n_star_high": "N* and its interval; inf means never.",
    "flags": "Separated by spaces. A trivial result keeps its N* in this file.",
    "nrmse_frame_0": (
        "The error of repeating the last given frame, which is repeat_frame_0 in a "
        "ladder. Empty on a steady problem."
    ),
    "allocation": (
        "swept; power_law if n_train was predicted; or declared for an external model."
    ),
    "swept": "The chosen hyperparameters or, after a search, the chosen model.",
    "seeds": "The number of training seeds.",
    "checkpoint": (
        "For load_model, the weights of the best seed on validation data. Their error "
        "is at most nrmse."
    ),
    "n_star_end_to_end": (
        "For an external solver, N* if it also pays for start-up, meshing and sampling."
    ),
    "precision": "Of the model's products.",
    "speed_up speed_up_low speed_up_high": "rung_s / inference_s, and its interval.",
    "n_star_with_search": (
        "N* if the budget also pays for every other run of this model on this problem. "
        "Their data count once."
    ),
    "cost_kind inference_p99_s rung_p99_s": (
        "throughput or latency, and for a latency both sides' 99th percentiles."
    ),
    "nrmse_low nrmse_high": "The interval of the average error.",
    "nrmse_sd": "The standard deviation of the seeds' errors, if there are several.",
    "parameters": "The number of the model's parameters. Empty for an external one.",
}

#: For each file, what a row is, and its columns in groups.
FILES = {
    "results.csv": (
        "A row for each problem, model, budget, ladder and case. Of a budget's "
        "configurations it has the most accurate on validation data, without those "
        "that a search tried and did not choose.",
        RESULTS,
    ),
    "verdicts.csv": (
        "The columns of results.csv, for the configuration that each verdict names, "
        "on both ladders and in the average case.",
        {},
    ),
    "front.csv": (
        "The columns of results.csv, for each trained configuration that no other "
        "beats in error, inference cost and up-front cost together. What a search "
        "tried and did not choose is left out.",
        {},
    ),
    "ladder.csv": (
        "A row for each rung and free baseline of each ladder.",
        _LABELS
        | {
            "ladder rung": "paper or tuned, and the rung's name.",
            "cost_s": "The cost of one solve, as N* used it.",
            "nrmse_avg nrmse_worst": "The mean and the largest test error.",
            "cost_kind p99_s": "throughput or latency, and a latency's percentile.",
        },
    ),
    "curves.csv": (
        "A row for each of about six moments of every training run.",
        _LABELS
        | {
            "model checkpoint": "The run.",
            "train_s steps": "The seconds and steps of training so far.",
            "loss": "The mean training loss since the previous row.",
            "validation": "The average error on validation data.",
        },
    ),
    "scaling.csv": (
        "A row for each fitted scaling law and budget.",
        _LABELS
        | {
            "model floor a alpha d beta": (
                "The model's error is floor + a N^−alpha + d C^−beta, for N samples "
                "and C seconds of training."
            ),
            "r_squared scatter points": (
                "R² of the error's logarithm, the root-mean-square factor between a "
                "run and the law, and the number of runs."
            ),
            "budget_s predicted_n_train predicted_nrmse": (
                "A budget, and the law's optimum there."
            ),
        },
    ),
    "inversions.csv": (
        "A row for each surrogate, number of iterations and ladder. It has columns of "
        "results.csv, taken per inversion, and these.",
        {
            "iterations rung_iterations": "Those of the surrogate and of its match.",
            "gradient_error": (
                "The mean relative distance of the misfit's gradient from the "
                "reference's, at draws from the prior, on up to 16 test samples."
            ),
            "forward_nrmse forward_n_star forward_speed_up": (
                "The forward result of the same weights on the same ladder."
            ),
            "n_star_predicted": (
                "forward_n_star over twice the iterations, as if each were one forward "
                "and one adjoint solve."
            ),
        },
    ),
    "inversion_ladder.csv": (
        "A row for each classical inversion near a front.",
        _LABELS
        | {
            "ladder rung iterations": "The inversion.",
            "cost_s nrmse gradient_error": "Its cost, its error and its gradient's.",
            "is_estimated": "Whether only a few of its iterations were timed. A match "
            "is always timed whole.",
        },
    ),
}
