package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// writeData saves a file as a Windows editor does.
func (r *ring) writeData(name string, more ...string) {
	lines := slices.Repeat([]string{fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}, {"role": "assistant", "content": "arr arr"}]}`, prompt)}, 10)
	r.replace([]byte("\ufeff"+strings.Join(append(lines, more...), "\r\n")), name)
}

func tuning(flags ...string) []string {
	return append([]string{"tune", "--dir", "tuner", "--verbose", "--data", "Sea Talk.jsonl", "--rate", "0.02", "--batch", "2", "--checkpoint-every", "4"}, flags...)
}

func TestTuneOutlivesAKilledHolderAndPublishesAVersionThatChatChooses(t *testing.T) {
	r := newRing(t)
	r.found()
	r.writeData("Sea Talk.jsonl")
	r.writeData("bad.jsonl", `{"messages": [`)
	r.start(tuning("--dir", "client")...).fails("invite --tune")
	r.start(tuning("--join", r.invite("--tune"), "--data", "bad.jsonl")...).fails("bad.jsonl", "line 11")

	run := r.start(tuning("--steps", "40", "--json")...)
	eventually(t, "there is a checkpoint", func() bool { return strings.Contains(run.stderr.String(), "checkpoint at step 4") })
	r.kill("s1")
	r.serve("s1")
	result := decode[struct {
		Name, CID string
		Losses    []float64
		Failovers int
		Before    float64 `json:"held_out_before"`
		After     float64 `json:"held_out_after"`
	}](t, run.succeeds())
	if result.Name != "sea-talk" || len(result.Losses) != 40 || result.Failovers == 0 || result.After > result.Before/2 {
		t.Errorf("got %+v", result)
	}
	wantWords(t, run.stderr.String(), "step 40/40", "held-out loss", "Going back to step", "No second holder has a copy at stage 0, stage 1 or stage 2")

	wantWords(t, r.run("models", "--dir", "client"), "sea-talk", result.CID)
	wantWords(t, r.run(question("--model", " Sea-Talk")...), "arr")
	r.ask()
	r.start(question("--model", "other")...).fails("no such model", "sea-talk")
	r.start("models", "--dir", "client", "--remove", "sea-talk").fails("invite --tune")
	wantWords(t, r.run(tuning("--steps", "1", "--name", "brief")...), "`peernode chat --model brief --dir tuner`")
	r.run("models", "--dir", "tuner", "--remove", "sea-talk")
	r.start(question("--model", "sea-talk")...).fails("removed")
	for _, p := range r.started {
		if strings.Contains(p.stderr.String(), prompt) {
			t.Errorf("the data is in the log of peernode %s", p.cmd.Args[1])
		}
	}
}
