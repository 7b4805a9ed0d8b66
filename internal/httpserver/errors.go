package httpserver

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"
)

// An Error is a refusal in OpenAI's form, which its SDKs can show whatever path they asked for.
type Error struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`

	Status int `json:"-"`
	// Retry, unless 0, is when to ask again. Final says not to.
	Retry time.Duration `json:"-"`
	Final bool          `json:"-"`
}

// NewError describes a bad request. code and param may be empty.
func NewError(status int, code, param, format string, args ...any) *Error {
	return &Error{Message: fmt.Sprintf(format, args...), Type: "invalid_request_error", Param: OrNull(param), Code: OrNull(code), Status: status}
}

// OrNull makes an empty string JSON's null.
func OrNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// WriteError is the whole response.
func WriteError(w http.ResponseWriter, e *Error) {
	if e.Retry > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(e.Retry.Seconds()))))
	}
	if e.Final {
		w.Header().Set("X-Should-Retry", "false") // The SDKs otherwise repeat every 429.
	}
	WriteJSON(w, e.Status, map[string]*Error{"error": e})
}

// WriteJSON is the whole response.
func WriteJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the caller has gone.
}
