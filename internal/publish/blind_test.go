package publish

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func TestPlans(t *testing.T) {
	for want, o := range map[string]Options{
		"[{0 6}] [{{0 6}}]":                         {Blind: " ALL\r"},
		"[{0 6}] [{{0 3}} {{3 6}}]":                 {Blind: "6", BlindStages: 2},
		"[{0 6}] [{{1 2}} {{2 4}} {{4 6}}]":         {Blind: "all", EntryLayers: 1, BlindStages: 3},
		"[{0 2} {2 4} {4 6}] [{{0 2}}]":             {Blind: "2"},
		"[{0 3} {3 6}] [{{1 3}}]":                   {Blind: "2", EntryLayers: 1, Stages: 2},
		"[{0 5} {5 6}] [{{2 5}}]":                   {Blind: "2 - 4"},
		"[{0 1} {1 6}] []":                          {Blind: "None", EntryLayers: 1, Stages: 2},
		"leaves no layer for an ordinary stage":     {Blind: "all", Stages: 3},
		"give --stages from 2 to 2":                 {Blind: "5", Stages: 3},
		"layers 0-6 cannot be blind":                {Blind: "7"},
		"--entry-layers asks for 1":                 {Blind: "2-3", EntryLayers: 1},
		"the entry cannot have 6":                   {Blind: "all", EntryLayers: 6},
		"give --blind-stages from 1 to 2":           {Blind: "2", BlindStages: 3},
		`or a range such as 2-9, and not "4-2"`:     {Blind: "4-2"},
		`or a range such as 2-9, and not "-1"`:      {Blind: "-1"},
		"there are none; add --blind all":           {BlindStages: 2},
		"must be shielded or attested; leave out -": {Blind: "all", Unshielded: true},
	} {
		ring, shared, err := o.plan(testmodel.Config())
		if got := fmt.Sprint(ring, shared, o.checkBlind(), err); !strings.Contains(got, want) {
			t.Errorf("%+v: got %s, want %s", o, got, want)
		}
	}
}

func FuzzEveryPlanCoversEachLayerOnce(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		f.Add([]string{"all", "none", "3", "1-4", "0-5", "5-5"}[random.IntN(6)], random.IntN(5), random.IntN(3), random.IntN(4))
	}
	f.Fuzz(func(t *testing.T, layers string, stages, entry, parts int) {
		o := Options{Blind: layers, Stages: stages, EntryLayers: entry, BlindStages: parts}
		ring, shared, err := o.plan(testmodel.Config())
		if err != nil {
			return
		}
		d := manifest.Description{Blind: shared}
		own := model.Range{End: ring[0].End - d.BlindLayers().Len()}
		next := own.End
		for _, r := range slices.Concat(d.BlindRanges(), ring[1:]) {
			if r.First != next || r.Len() < 1 {
				t.Fatalf("%+v gave %v and %v", o, ring, shared)
			}
			next = r.End
		}
		if next != testmodel.Config().Layers || o.IsBlind() != (len(shared) > 0) || entry != 0 && own.Len() != entry || stages != 0 && len(ring) != stages {
			t.Fatalf("%+v gave %v and %v", o, ring, shared)
		}
	})
}

// canaryLogits runs the folders in out, which need not be the first that were published.
func canaryLogits(t *testing.T, m *manifest.Manifest, out string) []float32 {
	r := ring{Description: m.Description, pool: engine.NewPool(1)}
	defer r.pool.Close()
	for stage := range m.StagesAndSeats() {
		r.founders = append(r.founders, &founder{stage: stage, dir: folder.Dir(FounderDir(out, m.Description, stage))})
	}
	release, err := r.openSeats(m.ShardSpec(0))
	must(t, err)
	defer func() { must(t, release()) }()
	x, err := r.states(m.Canary.Prompt)
	must(t, err)
	logits, err := r.logits(x[len(x)-m.Config.Width:])
	must(t, err)
	return logits
}

func readShare(t *testing.T, out, seat string) []byte {
	files, _ := filepath.Glob(filepath.Join(out, "seat-"+seat, string(folder.Shares), "*"))
	if len(files) != 1 {
		t.Fatalf("seat %s has the files %v", seat, files)
	}
	data, err := os.ReadFile(files[0])
	must(t, err)
	return data
}

func TestBlindLayersComputeTheModelAndAreDealtAfreshInARecovery(t *testing.T) {
	plain := tinyOptions(t)
	plain.Quant = model.F32
	ordinary, err := Publish(t.Context(), plain)
	must(t, err)
	other := t.TempDir()
	must(t, testmodel.Write(other, 2))
	for _, o := range []Options{
		{Blind: "all", Quant: model.F32},
		{Blind: "all", Quant: model.F16, BlindStages: 2},
		{Blind: "1-3", Quant: model.Q8_0},
		{Blind: "1-4", Quant: model.Q4_0},
		{Blind: "all", Quant: model.Q4_0},
	} {
		o.Model, o.Out = plain.Model, t.TempDir()
		o.Recovery = RecoveryPath(o.Out)
		p := openOffline(t, o)
		m := p.Manifest
		logits := canaryLogits(t, m, o.Out)
		if !ordinary.Canary.Matches(logits) || !m.Canary.Matches(logits) {
			t.Errorf("%s in %s computes another model", o.Blind, o.Quant)
		}
		if earned := m.Config.Layers + 2*m.BlindLayers().Len(); m.Prices.Token != uint64(earned) {
			t.Errorf("%s: a token costs %d", o.Blind, m.Prices.Token)
		}

		r := Recovery{Out: t.TempDir(), Model: other}
		for stage := range m.StagesAndSeats() {
			if seat, ok := m.Seat(stage); !ok {
				r.Stages = append(r.Stages, stage)
			} else if seat.Number != 2 {
				r.Seats = append(r.Seats, seat)
			}
		}
		wantError(t, p.Recover(t.Context(), r), "not the one that was published")
		if left, _ := os.ReadDir(r.Out); len(left) > 0 {
			t.Errorf("a failed recovery left %v", left)
		}
		r.Model = ""
		must(t, p.Recover(t.Context(), r))
		if !m.Canary.Matches(canaryLogits(t, m, r.Out)) {
			t.Errorf("%s in %s is another model once recovered", o.Blind, o.Quant)
		}
		if bytes.Equal(readShare(t, o.Out, "a2")[:64], readShare(t, r.Out, "a2")[:64]) {
			t.Errorf("%s in %s: the recovery dealt the same share", o.Blind, o.Quant)
		}
	}
}

func TestAnOperatorKeepsOneSeat(t *testing.T) {
	o := tinyOptions(t)
	o.Blind, o.Stages = "4", 2 // Seats a1 to a3 have the numbers 2 to 4.
	for want, names := range map[string][]string{
		"takes 4 names, for stage-1, seat-a1, seat-a2 and seat-a3": {"ada"},
		"seat a1 and seat a3, and whoever holds two seats":         {"ada", "bob", "cy", "BOB"},
		"stage 1 and seat a2": {"ada", "bob", "ada", "cy"},
	} {
		o.Operators = names
		_, err := Publish(t.Context(), o)
		wantError(t, err, want)
	}
	o.Operators = []string{"ada", "bob", "publisher", "cy"}
	p := openOffline(t, o)
	for _, step := range []struct {
		offer   Offer
		refusal string
	}{
		{holding(2, "bob"), ""},
		{holding(3, "Bob"), "has seat a1 and keeps it for good, since whoever holds two seats of a blind stage has its weights and can read prompts; use --seat a1"},
		{holding(1, "bob"), "use --seat a1"},
		{holding(3, "ada"), "use --stage 1"},
		{holding(0, "dee"), "the entry is shielded"},
		{tuning("cy"), ""}, // The highest number is a seat, and not the last stage.
		{tuning("ada"), "can work out the head"},
		{tuning("eve"), ""},
		{holding(1, "eve"), "can work out the head"},
		{holding(4, "eve"), ""},
		{Offer{Role: custody.OpenHolder}, "no open stage"},
	} {
		if _, err := p.Invite(t.Context(), offline(p, step.offer)); step.refusal == "" {
			must(t, err)
		} else {
			wantError(t, err, step.refusal)
		}
	}
	seats := []manifest.Seat{{Number: 1}, {Number: 3}}
	for want, r := range map[string]Recovery{
		"`peernode invite --seat a1":       {Seats: []manifest.Seat{seats[0], seats[0]}},
		"has seat a3 and keeps it":         {Seats: seats, Operators: []string{"cy", "bob"}},
		"seat a1 and seat a3":              {Seats: seats, Operators: []string{"new", "new"}},
		"and seats a1 to a3, which --seat": {Stages: []int{2}},
	} {
		wantError(t, p.Recover(t.Context(), r), want)
	}
}

func TestAnAttestedEntryMayHaveBlindLayers(t *testing.T) {
	o := tinyOptions(t)
	o.Blind, o.Attested, o.Recovery, o.Policy = "all", []int{1}, RecoveryPath(o.Out), filepath.Join(t.TempDir(), "policy")
	must(t, os.WriteFile(o.Policy, []byte(typedPolicy), 0o600))
	_, err := Publish(t.Context(), o)
	wantError(t, err, "--attested takes stages from 0 to 0")
	o.Attested = []int{0}
	p := openOffline(t, o)
	for stage, role := range []custody.Role{custody.AttestedHolder, custody.Holder} {
		if invitation, err := p.Invite(t.Context(), offline(p, holding(stage, "ada"))); err != nil || invitation.Role != role {
			t.Errorf("%s: got the role %v and %v", p.Manifest.StageName(stage), invitation.Role, err)
		}
	}
}
