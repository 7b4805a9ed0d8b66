package gateway

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/app/httpserver"
)

// responseShape writes the replies of /v1/responses.
type responseShape struct {
	*job
	id      string
	created int64
	// echoed has the request's options that a reply repeats.
	echoed        object
	tools         map[string]responseTool
	memory        *memory // nil if nothing is to be stored
	input, output []json.RawMessage
}

func (s *responseShape) response(status string) object {
	reply := object{
		"id": s.id, "object": "response", "created_at": s.created, "model": s.model.Name, "status": status, "output": s.output,
		"store": s.memory != nil, "error": nil, "incomplete_details": nil, "usage": nil,
	}
	maps.Copy(reply, s.echoed)
	return reply
}

func (s *responseShape) begin(send sender) {
	s.created = time.Now().Unix()
	send("response.created", object{"response": s.response("in_progress")})
	send("response.in_progress", object{"response": s.response("in_progress")})
}

func (s *responseShape) isCustom(b *block) bool { return s.tools[b.call.name].Type == "custom" }

func itemID(b *block) string {
	return [...]string{thoughtBlock: "rs_", textBlock: "msg_", callBlock: "fc_"}[b.kind] + b.id
}

// part gives the reasoning as its own summary, since the AI SDK and Codex show nothing else.
func part(b *block) object {
	if b.kind == thoughtBlock {
		return object{"type": "summary_text", "text": string(b.text)}
	}
	return object{"type": "output_text", "text": string(b.text), "annotations": []any{}, "logprobs": []any{}}
}

func (s *responseShape) item(b *block, status string, parts ...object) object {
	item := object{"id": itemID(b), "status": status}
	switch parts = append([]object{}, parts...); b.kind {
	case thoughtBlock:
		if item["type"], item["summary"] = "reasoning", parts; len(parts) > 0 {
			item["content"] = []object{{"type": "reasoning_text", "text": string(b.text)}}
		}
	case textBlock:
		item["type"], item["role"], item["content"] = "message", "assistant", parts
	case callBlock:
		t := s.tools[b.call.name]
		if item["call_id"], item["name"] = b.call.id, t.Name; t.Namespace != "" {
			item["namespace"] = t.Namespace
		}
		if !s.isCustom(b) {
			item["type"], item["arguments"] = "function_call", string(b.text)
			break
		}
		var arguments struct{ Input string }
		_ = json.Unmarshal([]byte(asObject(string(b.text))), &arguments) // The grammar has seen to that.
		item["type"], item["input"] = "custom_tool_call", arguments.Input
	}
	return item
}

// about adds to an event the place of a block.
func about(b *block, event object) object {
	switch event["item_id"], event["output_index"] = itemID(b), b.index; b.kind {
	case thoughtBlock:
		event["summary_index"] = 0
	case textBlock:
		event["content_index"] = 0
	case callBlock:
	}
	return event
}

var partEvents = [...]string{thoughtBlock: "response.reasoning_summary_part", textBlock: "response.content_part"}

func (s *responseShape) open(send sender, b *block) {
	if send("response.output_item.added", object{"output_index": b.index, "item": s.item(b, "in_progress")}); b.kind != callBlock {
		send(partEvents[b.kind]+".added", about(b, object{"part": part(b)}))
	}
}

func (s *responseShape) extend(send sender, b *block, piece string) {
	switch {
	case b.kind == thoughtBlock:
		send("response.reasoning_summary_text.delta", about(b, object{"delta": piece}))
	case b.kind == textBlock:
		send("response.output_text.delta", about(b, object{"delta": piece, "logprobs": []any{}}))
	case !s.isCustom(b):
		send("response.function_call_arguments.delta", about(b, object{"delta": piece}))
	}
}

func status(cut bool) string {
	if cut {
		return "incomplete"
	}
	return "completed"
}

func (s *responseShape) shut(send sender, b *block) {
	item := s.item(b, status(b.cut), part(b))
	switch {
	case b.kind == thoughtBlock:
		send("response.reasoning_summary_text.done", about(b, object{"text": string(b.text)}))
	case b.kind == textBlock:
		send("response.output_text.done", about(b, object{"text": string(b.text), "logprobs": []any{}}))
	case s.isCustom(b):
		send("response.custom_tool_call_input.delta", about(b, object{"delta": item["input"]}))
		send("response.custom_tool_call_input.done", about(b, object{"input": item["input"]}))
	default:
		send("response.function_call_arguments.done", about(b, object{"name": item["name"], "arguments": item["arguments"]}))
	}
	if b.kind != callBlock {
		send(partEvents[b.kind]+".done", about(b, object{"part": part(b)}))
	}
	written := marshal(item)
	s.output = append(s.output, written)
	s.memory.put(itemID(b), written)
	send("response.output_item.done", object{"output_index": b.index, "item": item})
}

func (s *responseShape) end(send sender, last delta, used usage) object {
	s.memory.put(s.id, slices.Concat(s.input, s.output)...)
	cut := last.finish == "length"
	reply := s.response(status(cut))
	if cut {
		reply["incomplete_details"] = object{"reason": "max_output_tokens"}
	}
	reply["usage"] = object{
		"input_tokens": used.prompt, "output_tokens": used.written, "total_tokens": used.prompt + used.written,
		"input_tokens_details": object{"cached_tokens": used.cached, "cache_write_tokens": 0}, "output_tokens_details": object{"reasoning_tokens": used.reasoning},
	}
	send("response."+status(cut), object{"response": reply})
	return reply
}

// fail sends both events, since Python's SDK raises only at the first, and Codex reads only the second.
func (s *responseShape) fail(send sender, err *httpserver.Error) {
	send("error", object{"error": err, "code": err.Code, "message": err.Message, "param": err.Param})
	reply := s.response("failed")
	reply["error"] = err
	send("response.failed", object{"response": reply})
}
