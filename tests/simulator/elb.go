package simulator

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const (
	elbVersion   = "2012-06-01"
	elbNamespace = "http://elasticloadbalancing.amazonaws.com/doc/" + elbVersion + "/"
)

var elbActions = map[string]func(*world, form) ([]element, *apiError){
	"DescribeLoadBalancers":                   (*world).describeLoadBalancers,
	"DescribeLoadBalancerAttributes":          (*world).describeAttributes,
	"ModifyLoadBalancerAttributes":            (*world).modifyAttributes,
	"CreateLoadBalancerPolicy":                (*world).createPolicy,
	"SetLoadBalancerPoliciesForBackendServer": (*world).setBackendPolicies,
}

// form holds the parameters of a call in the AWS Query protocol.
type form struct{ url.Values }

// members returns a list, or one field of each member if suffix names it.
func (f form) members(name, suffix string) (values []string) {
	for i := 1; ; i++ {
		key := name + ".member." + strconv.Itoa(i) + suffix
		if !f.Has(key) {
			return values
		}
		values = append(values, f.Get(key))
	}
}

// number returns a fallback for an absent parameter, and -1, which is in no
// range, for one that is not a number.
func (f form) number(name string, fallback int) int {
	if !f.Has(name) {
		return fallback
	}
	n, err := strconv.Atoi(f.Get(name))
	if err != nil {
		return -1
	}
	return n
}

func elbRequest(body []byte) *request {
	// What does not parse is left out, and then missed.
	values, _ := url.ParseQuery(string(body))
	name := values.Get("Action")
	req := &request{
		Call: Call{API: ELB, Action: name, Write: !strings.HasPrefix(name, "Describe")},
		encode: func(requestID string, result any, refusal *apiError) reply {
			fields, _ := result.([]element)
			return encodeELB(name, requestID, fields, refusal)
		},
	}
	if action := elbActions[name]; action != nil && values.Get("Version") == elbVersion {
		req.run = func(w *world) (any, *apiError) { return action(w, form{values}) }
	}
	return req
}

func encodeELB(action, requestID string, result []element, refusal *apiError) reply {
	answer := reply{status: http.StatusOK, contentType: "text/xml"}
	id := leaf("RequestId", requestID)
	document := node(action+"Response", node(action+"Result", result...), node("ResponseMetadata", id))
	if refusal != nil {
		answer.status, answer.errorCode = refusal.status, refusal.code
		document = node(
			"ErrorResponse",
			node("Error", leaf("Type", "Sender"), leaf("Code", refusal.code), leaf("Message", refusal.details)),
			id,
		)
	}
	document.XMLName.Space = elbNamespace
	answer.body = bytes.Join([][]byte{[]byte(xml.Header), orPanic(xml.Marshal(document))}, nil)
	return answer
}

// element is an XML element in a reply.
type element struct {
	XMLName  xml.Name
	Text     string `xml:",chardata"`
	Children []element
}

func leaf(name string, value any) element {
	return element{XMLName: xml.Name{Local: name}, Text: fmt.Sprint(value)}
}

func node(name string, children ...element) element {
	return element{XMLName: xml.Name{Local: name}, Children: children}
}

func list(name string, values []string) element {
	return node(name, each(values, func(value string) element { return leaf("member", value) })...)
}
