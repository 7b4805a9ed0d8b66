package publisher

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/runes"
	"golang.org/x/text/unicode/norm"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/printable"
)

const maxOperator = 64 // bytes

// ownOperator is the operator of a shielded entry.
const ownOperator = "publisher"

// cleanOperator gives one spelling to the ways in which a name may be typed.
func cleanOperator(name string) (string, error) {
	visible := runes.Remove(runes.In(unicode.Cf)).String(name)
	clean := cases.Fold().String(norm.NFKC.String(printable.Line(visible)))
	if len(clean) > maxOperator || clean == "" && strings.TrimSpace(name) != "" {
		return "", fmt.Errorf("an operator's name must be printable and at most %d bytes", maxOperator)
	}
	return clean, nil
}

// stageOf returns the stage that an operator has ever been offered.
func (p *Publisher) stageOf(operator string) (stage int, ok bool) {
	for _, invite := range p.book.Invites {
		if operator != "" && invite.Operator == operator && invite.Role == custody.Holder {
			return invite.Stage, true
		}
	}
	return 0, false
}

func (p *Publisher) checkStage(operator string, stage int) error {
	m := p.Manifest
	if !m.HasStage(stage) {
		return fmt.Errorf("there is no stage %d; this model has stages 0 to %d", stage, len(m.Stages)-1)
	}
	if m.IsAttested(stage) { // Its operator sees nothing of it.
		return nil
	}
	if held, ok := p.stageOf(operator); ok && held != stage {
		return fmt.Errorf("operator %q has stage %d and keeps it for good, since whoever holds two stages can join them; use --stage %d", operator, held, held)
	}
	if stage == 0 && m.Shielded && operator != "" && operator != ownOperator {
		return errors.New("the entry is shielded, so only the publisher's own machines may hold it; leave out --operator")
	}
	return nil
}

func founderName(stage int) string {
	if stage == 0 {
		return ownOperator
	}
	return fmt.Sprintf("founder-%d", stage)
}
