package client

import (
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

// A progress is how far a run has come. The tuner's folder has one for each name, so that the same command goes on from it.
type progress struct {
	Run string `json:"run"`
	// Job hashes the data and the settings.
	Job        cid.Cid             `json:"job"`
	Step       int                 `json:"step"`
	Dropped    int                 `json:"dropped"`
	Checkpoint protocol.Checkpoint `json:"checkpoint,omitzero"`
	// Inherited counts the steps of the version that the run went on from.
	Inherited int `json:"inherited,omitempty"`
	// Weights are those that the run tunes.
	Weights revision.Weights `json:"weights,omitempty"`
	// First is the held-out loss before any step, and Last that at the checkpoint.
	First float64 `json:"first"`
	Last  float64 `json:"last"`
}

func readProgress(dir folder.Dir, job *TuningJob, weights revision.Weights) (progress, error) {
	var all map[string]progress
	encoded, err := json.Marshal(job)
	if err == nil {
		err = dir.ReadIfPresent(folder.Tuning, &all)
	}
	id := manifest.DescribeBytes(encoded).CID
	switch saved, found := all[job.Name]; {
	case err != nil || !found || job.Restart:
		return progress{Run: rand.Text(), Job: id, Weights: weights}, err
	case saved.Weights != weights:
		return saved, fmt.Errorf("an unfinished run of %q, at step %d, was tuning weights that an update has replaced; add --restart", job.Name, saved.Step)
	case !saved.Job.Equals(id) || saved.Step < 0 || saved.Step > job.TotalSteps():
		return saved, fmt.Errorf("an unfinished run of %q, at step %d, had other data or settings; give the same ones to go on, or add --restart", job.Name, saved.Step)
	default:
		saved.Checkpoint.Guard = train.GradientGuard{} // Limits that a faulty holder has skewed must not stop every later try.
		return saved, nil
	}
}

// writeProgress forgets the name if next is nil.
func writeProgress(dir folder.Dir, name string, next *progress) error {
	var all map[string]progress
	return dir.Update(folder.Tuning, &all, func() {
		if all == nil {
			all = map[string]progress{}
		}
		if delete(all, name); next != nil {
			all[name] = *next
		}
	})
}
