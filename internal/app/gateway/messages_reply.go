package gateway

import (
	"encoding/json"

	"github.com/gimbal/gimbal/internal/app/httpserver"
)

// Clients drop a thinking block that has no signature. None is checked here.
const signature = "unsigned"

// messageShape writes the replies of /v1/messages.
type messageShape struct {
	*job
	id      string
	context int
	content []object
}

func (s *messageShape) message(used object) object {
	return object{"id": s.id, "type": "message", "role": "assistant", "model": s.model.Name, "content": s.content, "stop_reason": nil, "stop_sequence": nil, "usage": used}
}

func (s *messageShape) begin(send sender) {
	send("message_start", object{"message": s.message(object{"input_tokens": len(s.prompts[0].ids), "output_tokens": 0})})
}

func (*messageShape) block(b *block, signature string) object {
	switch b.kind {
	case thoughtBlock:
		return object{"type": "thinking", "thinking": string(b.text), "signature": signature}
	case textBlock:
		return object{"type": "text", "text": string(b.text)}
	}
	return object{"type": "tool_use", "id": b.call.id, "name": b.call.name, "input": json.RawMessage(asObject(string(b.text)))}
}

func (s *messageShape) open(send sender, b *block) {
	send("content_block_start", object{"index": b.index, "content_block": s.block(b, "")})
}

func (*messageShape) extend(send sender, b *block, piece string) {
	names := [...][2]string{thoughtBlock: {"thinking_delta", "thinking"}, textBlock: {"text_delta", "text"}, callBlock: {"input_json_delta", "partial_json"}}[b.kind]
	send("content_block_delta", object{"index": b.index, "delta": object{"type": names[0], names[1]: piece}})
}

func (s *messageShape) shut(send sender, b *block) {
	if s.content = append(s.content, s.block(b, signature)); b.kind == thoughtBlock {
		send("content_block_delta", object{"index": b.index, "delta": object{"type": "signature_delta", "signature": signature}})
	}
	send("content_block_stop", object{"index": b.index})
}

func (s *messageShape) end(send sender, last delta, used usage) object {
	reason := "end_turn"
	switch {
	case last.finish == "tool_calls":
		reason, last.stop = "tool_use", ""
	case last.stop != "":
		reason = "stop_sequence"
	case last.finish == "length" && used.prompt+used.written >= s.context:
		reason = "model_context_window_exceeded"
	case last.finish == "length":
		reason = "max_tokens"
	}
	counts := object{
		"input_tokens": used.prompt - used.cached, "cache_read_input_tokens": used.cached, "cache_creation_input_tokens": 0,
		"output_tokens": used.written, "output_tokens_details": object{"thinking_tokens": used.reasoning},
	}
	send("message_delta", object{"delta": object{"stop_reason": reason, "stop_sequence": httpserver.OrNull(last.stop)}, "usage": counts})
	send("message_stop", object{})
	reply := s.message(counts)
	reply["stop_reason"], reply["stop_sequence"] = reason, httpserver.OrNull(last.stop)
	return reply
}

func (*messageShape) fail(send sender, err *httpserver.Error) {
	send("error", object{"error": err.ForAnthropic()})
}
