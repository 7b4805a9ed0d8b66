package gateway

import (
	"errors"
	"net/http"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const outOfCredit = "insufficient_quota"

type object = map[string]any

// ringError translates why the ring gave no answer.
func ringError(err error) *httpserver.Error {
	as := func(status int, kind, code string) *httpserver.Error {
		return &httpserver.Error{Message: err.Error(), Type: kind, Code: httpserver.OrNull(code), Status: status}
	}
	switch code := wire.CodeOf(err); {
	case client.IsOutOfCredit(err):
		e := as(http.StatusTooManyRequests, outOfCredit, outOfCredit)
		e.Final = true
		return e
	case code == wire.Denied || errors.Is(err, custody.ErrRevoked):
		return as(http.StatusForbidden, "permission_error", "access_denied")
	case code == wire.Invalid:
		return as(http.StatusBadRequest, "invalid_request_error", "")
	case code == wire.Busy:
		return httpserver.Busy(max(wire.AsRefusal(err).Retry(), time.Second), err.Error())
	case code == "" || code == wire.Unavailable:
		return as(http.StatusServiceUnavailable, "server_error", "ring_unavailable")
	}
	return as(http.StatusBadGateway, "server_error", "ring_failed")
}
