package publish

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/runes"
	"golang.org/x/text/unicode/norm"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

const maxOperator = 64 // bytes

// OwnOperator is the publisher's name as an operator.
const OwnOperator = "publisher"

// cleanOperator gives one spelling to the ways in which a name may be typed.
func cleanOperator(name string) (string, error) {
	visible := runes.Remove(runes.In(unicode.Cf)).String(name)
	clean := cases.Fold().String(norm.NFKC.String(printable.Line(visible)))
	if len(clean) > maxOperator || clean == "" && strings.TrimSpace(name) != "" {
		return "", fmt.Errorf("an operator's name must be printable and at most %d bytes", maxOperator)
	}
	return clean, nil
}

// stageOf returns the stage that an operator has ever been offered. The publisher, who has had them all, is bound to none.
func (b book) stageOf(operator string) (stage int, ok bool) {
	for _, invite := range b.Invites {
		if operator != "" && operator != OwnOperator && invite.Operator == operator && invite.Role == custody.Holder {
			return invite.Stage, true
		}
	}
	return 0, false
}

// checkStage says why an operator may not hold a stage.
func (p *Publisher) checkStage(operator string, stage int) error {
	m := p.Manifest
	if !m.HasStage(stage) {
		return fmt.Errorf("there is no stage %d; this model has stages 0 to %d", stage, len(m.Stages)-1)
	}
	if m.IsAttested(stage) || operator == OwnOperator { // A VM's operator sees nothing of it.
		return nil
	}
	if held, ok := p.book.stageOf(operator); ok && held != stage {
		return fmt.Errorf("operator %q has stage %d and keeps it for good, since whoever holds two stages can join them; use --stage %d", operator, held, held)
	}
	if stage == 0 && m.Shielded && operator != "" {
		return errors.New("the entry is shielded, so only the publisher's own machines may hold it; leave out --operator")
	}
	if stage == len(m.Stages)-1 {
		return p.checkNoTuner(operator)
	}
	return nil
}

const whyNoTunerAtTheEnd = "a tuner who holds the last stage can work out the head"

func (p *Publisher) checkNoTuner(operator string) error {
	for _, invite := range p.book.Invites {
		switch {
		case operator == "" || invite.Operator != operator || invite.Role != custody.Client:
		case invite.Tune == nil && !p.revoked.Has(invite.ID):
			return fmt.Errorf("operator %q has a client's invite of which the book does not say whether it may tune, and %s; "+
				"choose another stage, or first run `peernode revoke %s` and write them a new client's invite", operator, whyNoTunerAtTheEnd, invite.ID)
		case invite.Tune != nil && *invite.Tune:
			return fmt.Errorf("operator %q was invited to tune, and %s; give that stage to someone else", operator, whyNoTunerAtTheEnd)
		}
	}
	return nil
}

// checkTuner says why an operator may not tune.
func (p *Publisher) checkTuner(operator string) error {
	m := p.Manifest
	last := len(m.Stages) - 1
	held, holds := p.book.stageOf(operator)
	switch {
	case operator == OwnOperator || m.IsAttested(last):
	case m.Stages[last].Custody == manifest.Open:
		return fmt.Errorf("anyone may hold this model's last stage, and %s; tune it yourself with --operator %s, or publish again without stage %d in --open",
			whyNoTunerAtTheEnd, OwnOperator, last)
	case holds && held == last:
		return fmt.Errorf("operator %q has stage %d for good, and %s; let someone else tune, or invite them with --client alone", operator, last, whyNoTunerAtTheEnd)
	}
	return nil
}

// founderName stands for the publisher, as the operator of a founder that was given no name.
func founderName(stage int) string {
	if stage == 0 {
		return OwnOperator
	}
	return fmt.Sprintf("founder-%d", stage)
}

// founderNames returns the operator of each stage's founding folder.
func (o Options) founderNames() ([]string, error) {
	names := make([]string, min(max(o.Stages, 0), maxStages)) // The model's config refuses more, later.
	unnamed := o.Stages - len(o.Operators)
	if len(o.Operators) > 0 && unnamed != 0 && unnamed != 1 {
		return nil, fmt.Errorf("--operators takes %d names, one for each stage after the entry; write %s for a stage that you run yourself", o.Stages-1, OwnOperator)
	}
	for stage := range names {
		if stage < unnamed {
			names[stage] = founderName(stage)
			continue
		}
		name, err := cleanOperator(o.Operators[stage-unnamed])
		switch {
		case err != nil:
			return nil, err
		case name == OwnOperator:
		case name == "":
			return nil, fmt.Errorf("--operators has no name for stage %d; write %s for a stage that you run yourself", stage, OwnOperator)
		case slices.Contains(names, name):
			return nil, fmt.Errorf("--operators gives %q two stages, and whoever holds two can join them; name a different operator for each", name)
		case stage == 0 && !o.Unshielded:
			return nil, fmt.Errorf("the entry is shielded, so it stays with you; give --operators only the %d names for the stages after it", o.Stages-1)
		case slices.Contains(o.Attested, stage):
			return nil, fmt.Errorf("stage %d is attested, and its founding folder is not, so it stays with you; write %s in its place in --operators", stage, OwnOperator)
		}
		names[stage] = name
	}
	return names, nil
}

// IsOwn reports whether a founder is for the publisher to run.
func IsOwn(founder custody.Member) bool {
	return founder.Operator == OwnOperator || founder.Operator == founderName(founder.Stage)
}
