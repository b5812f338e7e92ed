"""The public studies, each with the column roles that its authors use."""

from dataclasses import dataclass

import fiddle_ate as fa
from benchmarks.common import get_data_path


@dataclass(frozen=True, kw_only=True)
class PublicStudy:
    file_name: str
    outcome: str
    treatment: str
    covariates: str  # comma-separated names or patterns
    options: frozendict = frozendict()  # further arguments of `estimate`


PUBLIC_STUDIES = {
    "401(k)": PublicStudy(
        file_name="sipp1991_401k.csv",
        outcome="net_tfa",
        treatment="e401",
        covariates="age,inc,educ,fsize,marr,twoearn,db,pira,hown",
    ),
    "NHEFS": PublicStudy(
        file_name="nhefs.csv",
        outcome="wt82_71",
        treatment="qsmk",
        covariates="sex,race,age,education,smokeintensity,smokeyrs,exercise,active,wt71",
    ),
    "Birth weight": PublicStudy(
        file_name="cattaneo2.dta",
        outcome="bweight",
        treatment="mbsmoke",
        covariates="prenatal1,mmarried,mage,fbaby,medu",
        options=frozendict(control="nonsmoker"),
    ),
    "Right heart catheters": PublicStudy(
        file_name="rhc_raw.csv",
        outcome="dth30",
        treatment="swang1",
        covariates="*",
        # adld3p and das2d3pc are post-treatment: they reveal survival until an interview on day 3.
        options=frozendict(
            exclude="(column 1),ptid,*dte,death,t3d30,adld3p,das2d3pc,urin1", control="No RHC"
        ),
    ),
    "Education and wages": PublicStudy(
        file_name="ncds.csv",
        outcome="wagebin",
        treatment="Dmult",
        covariates="white,maemp,scht,qmab*,qvab*,paed_u,maed_u,agepa,agema,sib_u",
        options=frozendict(control="NoQual"),
    ),
    "Bonus experiment": PublicStudy(
        file_name="penn_bonus.csv",
        outcome="log_inuidur1",
        treatment="tg",
        covariates="female,black,othrace,dep,q[2-6],age*,durable,lusd,husd",
        options=frozendict(categorical="dep", control=0),
    ),
}


def fit_public_study(name, **options):
    study = PUBLIC_STUDIES[name]
    path = get_data_path(study.file_name)
    covariates = study.covariates.split(",")
    return fa.estimate(path, study.outcome, study.treatment, covariates, **study.options, **options)
