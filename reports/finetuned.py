"""One RECEM trial with a fine-tuned ResNet-18, at a size that two cores finish in minutes."""

from recem import Study, run

study = Study(
    "finetuned",
    question="How far does RECEM get when DeepSpeed fine-tunes its backbone?",
    compare={"RECEM": {}},
    fixed={"backbone.finetune": True, "backbone.image_size": 64, "train.epochs": 6, "train.engine": "deepspeed"},
    objective="val.task_accuracy",
    show=["test.concept_accuracy", "test.intervention_accuracy", "test.cas", "test.ois"],
    seeds=1,
)

if __name__ == "__main__":
    run(study)
