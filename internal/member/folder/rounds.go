package folder

// Rounds is the directory in which a holder keeps its stage's checkpoint in pretraining.
const Rounds Name = "rounds"
