mkdir logs; cd logs
say='echo out; echo error >&2'
default=$(submit --wrap "$say")
named=$(submit -J name -o '%x-%j-%u.out' -e '%x-%8j-%%.err' --wrap "$say")
array=$(submit -a 3,12 --wrap "$say")
padded=$(submit -a 7 -o 'a-%A-%3a-%n-%t-{index}.out' --wrap "$say")
silent=$(submit -a 1-2 -o /dev/null --wrap "$say")
plain=$(submit -o 'plain-%A-%a' --wrap "$say")
echo before | tee appended >truncated
appended=$(submit -o appended --open-mode=append --wrap "$say")
truncated=$(submit -o truncated -e truncated --wrap "$say")
ended "$default" "$named" "$array" "$padded" "$silent" "$plain" "$appended" "$truncated"
files *
