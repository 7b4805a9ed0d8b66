package gateway

// chatShape writes the replies of /v1/chat/completions.
type chatShape struct{}

func (chatShape) names(streamed bool) (idPrefix, kind string) {
	if streamed {
		return "chatcmpl-", "chat.completion.chunk"
	}
	return "chatcmpl-", "chat.completion"
}

func (chatShape) choice(d delta, streamed bool) object {
	message := object{}
	if d.first {
		message = object{"role": "assistant", "content": "", "refusal": nil}
	}
	var calls []object
	for _, c := range d.calls {
		function := object{"arguments": c.arguments}
		call := object{"function": function}
		if c.name != "" {
			call["id"], call["type"], function["name"] = c.id, "function", c.name
		}
		if streamed {
			call["index"] = c.index
		}
		calls = append(calls, call)
	}
	if calls != nil {
		message["tool_calls"], message["content"] = calls, nil
	}
	if len(d.text) > 0 {
		message["content"] = string(d.text)
	}
	if len(d.reasoning) > 0 {
		message["reasoning_content"] = string(d.reasoning)
	}
	choice := object{"message": message, "logprobs": nil}
	if streamed {
		choice = object{"delta": message, "logprobs": nil}
	}
	if len(d.odds) > 0 {
		choice["logprobs"] = object{"content": chatOdds(d.odds, true), "refusal": nil}
	}
	return choice
}

func chatOdds(list []odds, chosen bool) []object {
	written := make([]object, len(list))
	for i, o := range list {
		numbers := make([]int, len(o.piece))
		for k := range numbers {
			numbers[k] = int(o.piece[k])
		}
		if written[i] = (object{"token": o.piece, "logprob": o.logprob, "bytes": numbers}); chosen {
			written[i]["top_logprobs"] = chatOdds(o.top, false)
		}
	}
	return written
}
