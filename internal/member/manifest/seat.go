package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	// Seats is the number of seats in a blind stage.
	Seats = model.Seats
	// MaxBlindStages is the number of letters that name them.
	MaxBlindStages = 26
)

// A BlindStage is a run of stage 0's layers whose matrices are secret-shared among three seats.
type BlindStage struct {
	Layers model.Range `json:"layers"`
}

// A Seat is one share of a blind stage. It has a stage number of its own, after the ring's, so custody treats it as a stage.
type Seat struct {
	Blind  int // indexes Description.Blind
	Number int // from 1 to 3
}

// String gives the blind stage's letter and the seat's number, as in "a1".
func (s Seat) String() string { return fmt.Sprintf("%c%d", 'a'+s.Blind, s.Number) }

// StagesAndSeats is one more than the highest stage number that a holder may have.
func (d Description) StagesAndSeats() int { return len(d.Stages) + Seats*len(d.Blind) }

// HasStage reports whether the model has a stage or a seat of that number.
func (d Description) HasStage(stage int) bool { return stage >= 0 && stage < d.StagesAndSeats() }

// InRing reports whether the number indexes Stages.
func (d Description) InRing(stage int) bool { return stage >= 0 && stage < len(d.Stages) }

// Seat returns the seat that has a stage number, if one has.
func (d Description) Seat(stage int) (Seat, bool) {
	if !d.HasStage(stage) || d.InRing(stage) {
		return Seat{}, false
	}
	index := stage - len(d.Stages)
	return Seat{Blind: index / Seats, Number: index%Seats + 1}, true
}

// SeatStage returns a seat's stage number.
func (d Description) SeatStage(s Seat) int { return len(d.Stages) + Seats*s.Blind + s.Number - 1 }

// ParseSeat reads a name such as "a2". The letter may be left out if there is one blind stage.
func (d Description) ParseSeat(text string) (Seat, error) {
	if len(d.Blind) == 0 {
		return Seat{}, errors.New("this model has no blind stage, and so no seats; use --stage")
	}
	name := strings.ToLower(strings.TrimSpace(text))
	if len(d.Blind) == 1 && len(name) == 1 {
		name = "a" + name
	}
	for stage := len(d.Stages); d.HasStage(stage); stage++ {
		if seat, _ := d.Seat(stage); seat.String() == name {
			return seat, nil
		}
	}
	return Seat{}, fmt.Errorf("there is no seat %.20q; the seats are a1 to %s", text, Seat{Blind: len(d.Blind) - 1, Number: Seats})
}

// StageName is "stage 2" or "seat a1".
func (d Description) StageName(stage int) string {
	if seat, ok := d.Seat(stage); ok {
		return "seat " + seat.String()
	}
	return fmt.Sprintf("stage %d", stage)
}

// Held describes a stage or a seat, which must exist. A seat has no shard.
func (d Description) Held(stage int) Stage {
	if seat, ok := d.Seat(stage); ok {
		return Stage{Layers: d.Blind[seat.Blind].Layers, Custody: Invited}
	}
	return d.Stages[stage]
}

// BlindRanges lists each blind stage's layers.
func (d Description) BlindRanges() (ranges []model.Range) {
	for _, stage := range d.Blind {
		ranges = append(ranges, stage.Layers)
	}
	return ranges
}

// BlindLayers spans every blind stage. It is empty if there is none.
func (d Description) BlindLayers() model.Range { return model.Span(d.BlindRanges()) }

func (d Description) validateBlind() error {
	switch {
	case len(d.Blind) == 0:
		return nil
	case d.Config.IsMixture():
		return model.ErrBlindMixture
	case len(d.Blind) > MaxBlindStages:
		return fmt.Errorf("it has more than %d blind stages", MaxBlindStages)
	case !d.Shielded:
		return errors.New("it has blind stages, so its entry must be shielded")
	}
	end := d.Stages[0].Layers.End
	for _, stage := range slices.Backward(d.Blind) {
		if stage.Layers.End != end || stage.Layers.Validate(d.Config) != nil {
			return errors.New("its blind stages are not the last of stage 0's layers, in order")
		}
		end = stage.Layers.First
	}
	return nil
}
