package simnet

import (
	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/theft"
)

// attackTable lists the attacks, in the order of help and of the report.
func attackTable() []attack.Attack {
	return []attack.Attack{
		{Name: "stitch", Attacker: "joins copies of all stages from different epochs", Setup: theft.Stitch},
	}
}
