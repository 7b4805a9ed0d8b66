package httpserver

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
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

// Busy is a 429 that says when to ask again.
func Busy(retry time.Duration, message string) *Error {
	return &Error{Message: message, Type: "rate_limit_error", Code: new("rate_limit_exceeded"), Status: http.StatusTooManyRequests, Retry: retry}
}

func (e *Error) Error() string { return e.Message }

// OrNull makes an empty string JSON's null.
func OrNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// ForAnthropic returns the error with the type that Anthropic's API has for its status.
func (e *Error) ForAnthropic() *Error {
	renamed := *e
	renamed.Type = cmp.Or(map[int]string{
		http.StatusUnauthorized: "authentication_error", http.StatusForbidden: "permission_error", http.StatusNotFound: "not_found_error",
		http.StatusRequestEntityTooLarge: "request_too_large", http.StatusTooManyRequests: "rate_limit_error",
		http.StatusBadGateway: "api_error", http.StatusServiceUnavailable: "api_error",
	}[e.Status], "invalid_request_error")
	if e.Final {
		renamed.Type = "billing_error"
	}
	return &renamed
}

// Refuse is WriteError in the form of the API that a request speaks.
func Refuse(w http.ResponseWriter, r *http.Request, e *Error) {
	if strings.HasPrefix(r.URL.Path, "/v1/messages") || r.Header.Get("Anthropic-Version") != "" {
		e = e.ForAnthropic()
	}
	WriteError(w, e)
}

// WriteError is the whole response.
func WriteError(w http.ResponseWriter, e *Error) {
	if e.Retry > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(e.Retry.Seconds()))))
	}
	if e.Final {
		w.Header().Set("X-Should-Retry", "false") // The SDKs otherwise repeat every 429.
	}
	WriteJSON(w, e.Status, map[string]any{"type": "error", "error": e})
}

// WriteJSON is the whole response.
func WriteJSON(w http.ResponseWriter, status int, body any) {
	var encoded bytes.Buffer
	_ = json.NewEncoder(&encoded).Encode(body) // Every body here encodes.
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(encoded.Len())) // A refusal is then whole while the request is still arriving.
	w.WriteHeader(status)
	_, _ = encoded.WriteTo(w) // It fails only if the caller has gone.
}
