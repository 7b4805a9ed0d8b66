package control

import (
	"errors"
	"time"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// ReserveRefusal turns an error of Stage.Reserve into the refusal for the peer that asked.
func ReserveRefusal(err error) error {
	if errors.Is(err, stage.ErrFull) {
		return wire.RefuseBusy(time.Second, "%v", err)
	}
	return wire.Refuse(wire.Invalid, "%v", err)
}
