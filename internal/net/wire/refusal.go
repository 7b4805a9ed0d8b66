package wire

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// A Code is the reason for a refusal. Programs go by it alone, since the message is for people and may be reworded.
type Code string

// The codes. Treat an unknown one as Failed.
const (
	Invalid      Code = "invalid"      // The request is wrong; sending it again will not help.
	Denied       Code = "denied"       // The sender has no right to it.
	NoCredit     Code = "no_credit"    // The sender cannot pay for it.
	Incompatible Code = "incompatible" // The two ends speak different versions of the protocol.
	Busy         Code = "busy"         // Try again later.
	Unavailable  Code = "unavailable"  // This peer cannot do it now; another may.
	Displaced    Code = "displaced"    // Another copy of the sender's folder has its place.
	Outdated     Code = "outdated"     // The sender's folder lacks its last rolling code.
	Revised      Code = "revised"      // The request names a revision that is not served here.
	Failed       Code = "failed"
)

// A Refusal is an error that is meant for the other peer.
type Refusal struct {
	Code        Code   `json:"code"`
	Message     string `json:"message"`
	RetryMillis int64  `json:"retry_ms,omitempty"`
}

// Refuse makes a refusal.
func Refuse(code Code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

// RefuseBusy makes a refusal with a hint of when to try again.
func RefuseBusy(retry time.Duration, format string, args ...any) *Refusal {
	refusal := Refuse(Busy, format, args...)
	refusal.RetryMillis = max(retry.Milliseconds(), 1)
	return refusal
}

// Error is safe to print although a stranger wrote the message.
func (r *Refusal) Error() string {
	if r.RetryMillis > 0 {
		return fmt.Sprintf("%s; try again in %s", printable.Line(r.Message), r.Retry())
	}
	return printable.Line(r.Message)
}

// Retry is the hint, bounded to between nothing and an hour.
func (r *Refusal) Retry() time.Duration {
	return time.Duration(min(max(r.RetryMillis, 0), time.Hour.Milliseconds())) * time.Millisecond
}

// CodeOf returns the code of the refusal in err, or "" if it holds none.
func CodeOf(err error) Code {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Code
	}
	return ""
}

// AsRefusal returns the refusal in err, or wraps err as one with the code Failed.
func AsRefusal(err error) *Refusal {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal
	}
	return &Refusal{Code: Failed, Message: printable.Line(err.Error())}
}

func refusalPacket(err error) Packet {
	refusal := *AsRefusal(withoutPaths(err))
	refusal.Message = printable.Line(refusal.Message) // Short enough for any protocol's limit.
	packet, _ := NewPacket(kindRefusal, refusal, nil) // Strings and a number always encode.
	return packet
}

// withoutPaths keeps the names of this machine's folders from other peers, whichever handler's disk has failed.
func withoutPaths(err error) error {
	var cause error
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		cause = failure.Err
	} else if failure, ok := errors.AsType[*os.LinkError](err); ok {
		cause = failure.Err
	}
	if cause == nil || CodeOf(err) != "" {
		return err
	}
	return fmt.Errorf("this peer cannot use its disk (%w); its operator must mend that", cause)
}

// refusal returns the error that p carries, if it does.
func (p Packet) refusal() error {
	if p.Kind != kindRefusal {
		return nil
	}
	refusal := new(Refusal)
	if err := p.Decode(refusal); err != nil {
		return err
	}
	refusal.Code = cmp.Or(refusal.Code, Failed)
	return refusal
}

// IsUnsupported reports whether a peer does not serve a protocol, as when it is still starting.
func IsUnsupported(err error) bool { return errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}) }
