package simulator

import "encoding/base64"

// The actions in this file start and end VMs. osc-ccm never calls them; the self-test does.

type createVMsRequest struct {
	common
	ImageID, VMType, SubnetID, UserData string
	SecurityGroupIDs                    []string
}

func (w *world) createVMs(req createVMsRequest) (object, *apiError) {
	if err := checkID("ami", req.ImageID); err != nil {
		return nil, err
	}
	if _, err := base64.StdEncoding.DecodeString(req.UserData); err != nil {
		return nil, invalid("UserData is not in Base64")
	}
	subnet, err := get(w.Subnets, "subnet", req.SubnetID)
	if err != nil {
		return nil, err
	}
	if err := w.checkGroups(subnet.NetID, req.SecurityGroupIDs); err != nil {
		return nil, err
	}
	vm := w.addVM(VMSpec{NICSpec: NICSpec{SubnetID: subnet.ID, GroupIDs: req.SecurityGroupIDs}, Type: req.VMType})
	return object{"Vms": []object{w.renderVM(vm)}}, nil
}

type vmsRequest struct {
	common
	VMIDs []string
}

// changeVMs returns an action that moves all the VMs of a request to another state, or none of them.
func changeVMs(change func(w *world, id string)) oapiAction {
	return decoded(func(w *world, req vmsRequest) (object, *apiError) {
		for _, id := range req.VMIDs {
			if vm, err := get(w.VMs, "i", id); err != nil {
				return nil, err
			} else if vm.State == VMTerminated {
				return nil, notFound(codeNoVM)
			}
		}
		return object{"Vms": each(req.VMIDs, func(id string) object {
			previous := w.VMs[id].State
			change(w, id)
			return object{"VmId": id, "PreviousState": previous, "CurrentState": w.VMs[id].State}
		})}, nil
	})
}

type linkPrivateIPsRequest struct {
	common
	NICID                   string
	SecondaryPrivateIPCount int
}

func (w *world) linkPrivateIPs(req linkPrivateIPsRequest) (object, *apiError) {
	_, nic, err := w.getNIC(req.NICID)
	if err != nil {
		return nil, err
	}
	for range req.SecondaryPrivateIPCount {
		nic.IPs = append(nic.IPs, w.privateAddress(nic.SubnetID))
	}
	return nil, nil
}
