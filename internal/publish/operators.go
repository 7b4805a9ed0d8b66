package publish

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/text/cases"
	"golang.org/x/text/runes"
	"golang.org/x/text/unicode/norm"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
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

// stageOf returns the stage or seat that an operator has ever been offered. The publisher, who has had them all, is bound to none.
func (b book) stageOf(operator string) (stage int, ok bool) {
	for _, invite := range b.Invites {
		if operator != "" && operator != OwnOperator && invite.Operator == operator && invite.Role == custody.Holder {
			return invite.Stage, true
		}
	}
	return 0, false
}

// CheckInRing refuses a number that is not of one of the ring's stages. Users never see the numbers that seats have.
func CheckInRing(m *manifest.Manifest, stage int) error {
	var seats string
	if last, ok := m.Seat(m.StagesAndSeats() - 1); ok {
		seats = fmt.Sprintf(", and seats a1 to %s, which --seat names", last)
	}
	switch {
	case m.InRing(stage):
		return nil
	case len(m.Stages) == 1:
		return fmt.Errorf("there is no stage %d; this model has stage 0, the entry%s", stage, seats)
	}
	return fmt.Errorf("there is no stage %d; this model has stages 0 to %d%s", stage, len(m.Stages)-1, seats)
}

func whyNotBoth(d manifest.Description, a, b int) string {
	first, firstIsSeat := d.Seat(a)
	second, secondIsSeat := d.Seat(b)
	switch {
	case firstIsSeat && secondIsSeat && first.Blind == second.Blind:
		return "whoever holds two seats of a blind stage has its weights and can read prompts"
	case firstIsSeat || secondIsSeat:
		return "nobody but the publisher holds two parts of a model"
	}
	return "whoever holds two stages can join them"
}

// checkStage says why an operator may not hold a stage or a seat.
func (p *Publisher) checkStage(operator string, stage int) error {
	m := p.Manifest
	if !m.HasStage(stage) {
		return CheckInRing(m, stage)
	}
	if m.IsAttested(stage) || operator == OwnOperator { // A VM's operator sees nothing of it.
		return nil
	}
	if held, ok := p.book.stageOf(operator); ok && held != stage {
		return fmt.Errorf("operator %q has %s and keeps it for good, since %s; use --%[2]s", operator, m.StageName(held), whyNotBoth(m.Description, held, stage))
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

// checkTuner says why an operator may not tune. A seat is no bar, since what it holds and sees is random to whoever chose the text too.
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
func founderName(d manifest.Description, stage int) string {
	if seat, ok := d.Seat(stage); ok {
		return "founder-" + seat.String()
	} else if stage == 0 {
		return OwnOperator
	}
	return fmt.Sprintf("founder-%d", stage)
}

// founderNames returns the operator of each stage's and seat's founding folder.
func (o Options) founderNames(d manifest.Description) ([]string, error) {
	names := make([]string, d.StagesAndSeats())
	unnamed := len(names) - len(o.Operators)
	if len(o.Operators) > 0 && unnamed != 0 && unnamed != 1 {
		var folders []string
		for stage := 1; stage < len(names); stage++ {
			folders = append(folders, FounderDir("", d, stage))
		}
		return nil, fmt.Errorf("--operators takes %d names, for %s; write %s for one that you run yourself", len(folders), english.WordSeries(folders, "and"), OwnOperator)
	}
	for stage := range names {
		if stage < unnamed {
			names[stage] = founderName(d, stage)
			continue
		}
		name, err := cleanOperator(o.Operators[stage-unnamed])
		switch other := slices.Index(names, name); {
		case err != nil:
			return nil, err
		case name == OwnOperator:
		case name == "":
			return nil, fmt.Errorf("--operators has no name for %s; write %s for one that you run yourself", d.StageName(stage), OwnOperator)
		case other >= 0:
			return nil, twiceError("--operators", name, d, other, stage)
		case stage == 0 && !o.Unshielded:
			return nil, fmt.Errorf("the entry is shielded, so it stays with you; give --operators only the %d names for the folders after it", len(names)-1)
		case slices.Contains(o.Attested, stage):
			return nil, fmt.Errorf("stage %d is attested, and its founding folder is not, so it stays with you; write %s in its place in --operators", stage, OwnOperator)
		}
		names[stage] = name
	}
	return names, nil
}

func twiceError(flag, name string, d manifest.Description, a, b int) error {
	return fmt.Errorf("%s gives %q %s and %s, and %s; name a different operator for each", flag, name, d.StageName(a), d.StageName(b), whyNotBoth(d, a, b))
}

// IsOwn reports whether a founder is for the publisher to run.
func IsOwn(founder folder.Membership) bool {
	return founder.Operator == OwnOperator || founder.Operator == founderName(founder.Manifest.Description, founder.Stage)
}
