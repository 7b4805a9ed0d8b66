package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/gimbal/gimbal/internal/client"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/wire"
)

const outOfCredit = "insufficient_quota"

type object = map[string]any

// An apiError is an error in OpenAI's form.
type apiError struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`

	status int
	retry  time.Duration
}

func newError(status int, code, param, format string, args ...any) *apiError {
	return &apiError{Message: fmt.Sprintf(format, args...), Type: "invalid_request_error", Param: orNull(param), Code: orNull(code), status: status}
}

// ringError translates why the ring gave no answer.
func ringError(err error) *apiError {
	as := func(status int, kind, code string) *apiError {
		return &apiError{Message: err.Error(), Type: kind, Code: orNull(code), status: status}
	}
	switch code := wire.CodeOf(err); {
	case client.IsOutOfCredit(err):
		return as(http.StatusTooManyRequests, outOfCredit, outOfCredit)
	case code == wire.Denied || errors.Is(err, custody.ErrRevoked):
		return as(http.StatusForbidden, "permission_error", "access_denied")
	case code == wire.Invalid:
		return as(http.StatusBadRequest, "invalid_request_error", "")
	case code == wire.Busy:
		e := as(http.StatusTooManyRequests, "rate_limit_error", "rate_limit_exceeded")
		e.retry = max(wire.AsRefusal(err).Retry(), time.Second)
		return e
	case code == "" || code == wire.Unavailable:
		return as(http.StatusServiceUnavailable, "server_error", "ring_unavailable")
	}
	return as(http.StatusBadGateway, "server_error", "ring_failed")
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func writeError(w http.ResponseWriter, e *apiError) {
	if e.retry > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(e.retry.Seconds()))))
	}
	if e.Type == outOfCredit {
		w.Header().Set("X-Should-Retry", "false") // The SDKs otherwise repeat every 429.
	}
	writeJSON(w, e.status, object{"error": e})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the caller has gone.
}
