package simulator

import (
	"fmt"
	"net/http"
)

// apiError is a refusal by either API.
type apiError struct {
	status  int
	code    string
	kind    string
	details string
}

// The codes of missing resources. Those from 5900 up are made up, like every
// code here that is named "assumed": of these only the class is known, so a
// client that matches on one is wrong.
const (
	codeNoInternetService = "5001"
	codeNoGroup           = "5020"
	codeNoPublicIPLink    = "5026"
	codeNoLoadBalancer    = "5030"
	codeNoNATService      = "5032"
	codeNoNIC             = "5036"
	codeNoRouteTable      = "5046"
	codeNoSubnet          = "5057"
	codeNoVM              = "5063"
	codeNoNet             = "5065"
	codeNoPublicIP        = "5080"
	codeAssumedNotFound   = "5900"
)

const (
	codeBadID           = "4104"
	codeUnknownKey      = "4120"
	codeBusy            = "6031"
	codeGroupNameTaken  = "9008"
	codeGroupInUse      = "9085"
	codeAssumedMisuse   = "3900"
	codeAssumedInvalid  = "4900"
	codeAssumedMissing  = "7900"
	codeAssumedConflict = "9900"
	codeAssumedQuota    = "10900"
)

// notFound and conflict give no details, as the real API often gives none.
func notFound(code string) *apiError {
	return &apiError{http.StatusBadRequest, code, "InvalidResource", ""}
}

func conflict(code string) *apiError {
	return &apiError{http.StatusConflict, code, "ResourceConflict", ""}
}

func busy() *apiError {
	return &apiError{http.StatusConflict, codeBusy, "InvalidState", ""}
}

func overQuota() *apiError {
	return &apiError{http.StatusBadRequest, codeAssumedQuota, "TooManyResources (QuotaExceeded)", ""}
}

func invalid(format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, codeAssumedInvalid, "InvalidParameterValue", fmt.Sprintf(format, args...)}
}

// misuse refuses a request that no client should send, because the simulator
// does not model it or the real answer is unknown. See [Cloud.Misuses].
func misuse(format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, codeAssumedMisuse, "InvalidParameter", fmt.Sprintf(format, args...)}
}

func (o Outcome) refusal(conflictErr *apiError, notFoundCode string) *apiError {
	switch o {
	case Conflict:
		return conflictErr
	case NotFound:
		return notFound(notFoundCode)
	default:
		return nil
	}
}

// byAPI picks the form that a refusal takes on an API.
func byAPI(api API, oapi *apiError, elbStatus int, elbCode string) *apiError {
	if api == ELB {
		return elbError(elbStatus, elbCode)
	}
	return oapi
}

func elbError(status int, code string) *apiError {
	return &apiError{status, code, "Sender", ""}
}
