package control

import (
	"time"

	"github.com/gimbal/gimbal/internal/net/wire"
)

// Departure asks an entry whether it can do without the caller for good. The answer is yes, or a refusal that says why not.
func Departure() wire.Call[struct{}, struct{}] {
	return wire.Call[struct{}, struct{}]{
		Protocol: wire.ID("leave"), MaxRequest: 256, MaxReply: 4 << 10,
		Timeout: 10 * time.Second, Rate: wire.Rate{PerSecond: 1, Burst: 20},
	}
}
